#!/usr/bin/env node
// Each command imports its code dynamically, so that it does not load the libraries of the others.
import { Command, InvalidArgumentError, Option } from 'commander'
import { AGENT_TYPES, CONFIRMATIONS, MEMORY_MODES } from '../../core/goals/goal.ts'
import { AndonError } from '../../core/util/errors.ts'
import { VERSION } from '../../core/util/package.ts'

const MAX_INTEGER = 2 ** 32 - 1
const DAY_SECONDS = 86_400

function createIntegerParser(min: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= MAX_INTEGER) return Number(text)
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${MAX_INTEGER}.`)
  }
}

function parseSeconds(text: string): number {
  if (/^\d*\.?\d+$/.test(text) && Number(text) <= DAY_SECONDS) return Number(text)
  throw new InvalidArgumentError(`It must be a number of seconds from 0 to ${DAY_SECONDS}, such as 0.5.`)
}

const appendValue = (value: string, values: string[] = []): string[] => [...values, value]

/** Sets the exit code without calling `process.exit`, so that pending output is still written. */
async function setExitCode(command: Promise<number>): Promise<void> {
  process.exitCode = await command
}

function addCommand(parent: Command, usage: string, description: string): Command {
  return parent.command(usage).description(description)
}

const PASSWORD_HELP = '\nIt asks for the password, or reads it from standard input.'

const SERVE_HELP = `
Settings are environment variables. The most common, with their defaults:
  HOST=127.0.0.1 PORT=5002                   where the REST API listens
  DATA_DIR=./andon-data                      the store, the output files and the admin token
  USE_CASE_CONFIGS_DIR                       a directory with agents.yaml and policy_fallback.json
  STORAGE_SERVICE_URL=http://127.0.0.1:5001  where detections are read
  MQTT_HOST                                  a broker to use; without it one is embedded on MQTT_PORT=1883
docs/settings.md lists all of them.`

const GOAL_HELP = `
It finds the host and its token by the same environment variables as serve. Steps and questions go to standard error.
It exits 0 if the goal is achieved, 2 if the answer is a question, and 1 otherwise. Ctrl-C cancels the goal.`

function addGoalCommands(program: Command): void {
  addCommand(program, 'goal', "have a running host's model work on a goal, with live steps and approvals")
    .argument('<words...>', 'the goal')
    .option('--session <id>', 'continue this session')
    .option('--file <path>', 'upload this file first; may be repeated', appendValue)
    .addOption(new Option('--agent-type <type>', 'in place of your default').choices(AGENT_TYPES))
    .addOption(new Option('--llm-mode <mode>', 'give the model the conversation, or notes').choices(MEMORY_MODES))
    .addOption(new Option('--require-confirmation <when>', "used if stricter than the host's").choices(CONFIRMATIONS))
    .option('--json', 'print the result object in place of the answer')
    .addHelpText('after', GOAL_HELP)
    .action(async (words, options) => setExitCode((await import('./goal.ts')).runGoalCommand(words, options)))

  const user = addCommand(program, 'user', 'manage the accounts, whether or not the host is running')
  addCommand(user, 'add <username>', 'add an operator, or an admin')
    .option('--email <address>', 'works in place of the username at login')
    .option('--admin', "may change the host, and see every user's sessions")
    .addHelpText('after', PASSWORD_HELP)
    .action(async (username, options) => (await import('./user.ts')).addUser(username, options))
  addCommand(user, 'list', 'print each username, role and email').action(async () =>
    (await import('./user.ts')).listUsers(),
  )
  addCommand(user, 'password <username>', "set a user's password, and revoke their tokens")
    .addHelpText('after', PASSWORD_HELP)
    .action(async (username) => (await import('./user.ts')).changePassword(username))
  addCommand(user, 'remove <username>', 'remove an account, and revoke its tokens').action(async (username) =>
    (await import('./user.ts')).removeUser(username),
  )
}

const PLUGIN_NAME_HELP = 'the name of its package, or of its agent'

function addPluginCommands(program: Command): void {
  const plugin = addCommand(program, 'plugin', 'write, test, install and remove agent plugins')
  const importAuthorCommands = (): Promise<typeof import('./plugin-author.ts')> => import('./plugin-author.ts')
  const importManageCommands = (): Promise<typeof import('./plugin-manage.ts')> => import('./plugin-manage.ts')
  plugin.addHelpText('after', '\nPlugins are kept in DATA_DIR, so give these commands the environment that serve has.')

  addCommand(plugin, 'new', 'make a typed plugin in a new directory')
    .argument('<dir>', 'the directory, after which the agent is named')
    .action(async (directory) => (await importAuthorCommands()).runNewCommand(directory))

  addCommand(plugin, 'test', 'run a plugin once in the sandbox, and print its output')
    .argument('[dir]', "the plugin's directory", '.')
    .option('--input <file>', 'a detections file (default: a simulated sample)')
    .option('--config <yaml>', "the agent's block of agents.yaml, such as '{limit: 3}'")
    .option('--query <text>', 'the question, for a plugin that has a domain')
    .option('--upstream <yaml>', 'stub outputs for its dependencies, by agent name')
    .option('-y, --yes', 'grant its http and secrets permissions without asking')
    .action(async (spec, options) => setExitCode((await import('./plugin-test.ts')).runTestCommand(spec, options)))

  addCommand(plugin, 'pack', 'make one tarball that installs without a network')
    .argument('[dir]', "the plugin's directory, or anything else that add takes", '.')
    .action(async (directory) => (await importAuthorCommands()).runPackCommand(directory))

  addCommand(plugin, 'add', 'install or upgrade a plugin')
    .argument('<spec>', 'an npm name, a tarball, a git URL or a directory')
    .option('-y, --yes', 'grant its permissions without asking')
    .option('--integrity <hash>', 'refuse a tarball that does not have this hash, from plugin pack or sha256sum')
    .action(async (spec, options) => (await importManageCommands()).runAddCommand(spec, options))

  addCommand(plugin, 'list', 'list the installed plugins')
    .option('--json', 'print JSON')
    .action(async (options) => (await importManageCommands()).runListCommand(options))

  addCommand(plugin, 'remove', 'remove a plugin')
    .argument('<name>', PLUGIN_NAME_HELP)
    .action(async (name) => (await importManageCommands()).runRemoveCommand(name))

  addCommand(plugin, 'rollback', 'return to the version that was installed before')
    .argument('<name>', PLUGIN_NAME_HELP)
    .action(async (name) => (await importManageCommands()).runRollbackCommand(name))
}

const program = new Command('andon')
  .description('Turns batches of defect detections into tickets, durably.')
  .version(VERSION)
  .showHelpAfterError('(add --help to see how it is used)')

addCommand(program, 'serve', 'take batches over MQTT and REST until stopped')
  .addHelpText('after', SERVE_HELP)
  .action(async () => (await import('./serve.ts')).runServeCommand())

addCommand(program, 'demo', 'serve a simulated inspection line, and print its tickets')
  .option('--batches <count>', 'end after this many tickets', createIntegerParser(1))
  .option('--interval <seconds>', 'the pause between batches (default: 2)', parseSeconds)
  .option('--seed <number>', 'the same seed gives the same detections (default: 1)', createIntegerParser(0))
  .addHelpText('after', '\nIt starts its own broker and storage API, and keeps its data in a temporary directory.')
  .action(async (options) => setExitCode((await import('./demo/index.ts')).runDemoCommand(options)))

addCommand(program, 'run', 'make one run over detection files, without a server')
  .argument('<file...>', "a JSON array, JSON Lines, CSV or DL Streamer's output; several files are one batch")
  .option('--json', 'print the result object in place of the report')
  .addHelpText('after', '\nIt uses the configuration of serve, keeps nothing, and exits 1 if the run ends in error.')
  .action(async (files, options) => setExitCode((await import('./run.ts')).runBatchCommand(files, options)))

addCommand(program, 'check', 'validate the settings and the configuration, and print the execution order')
  .option('--graph', 'print the machines and the agent graph as Mermaid instead')
  .addHelpText('after', '\nIt reads the same environment variables as serve, starts nothing, and exits 1 on an error.')
  .action(async (options: { graph?: boolean }) => (await import('./check.ts')).runCheckCommand(options))

addCommand(program, 'ask <question...>', 'ask a running host a question')
  .option('--escalate', 'take it to the helpdesk, if the host offers that')
  .option('--file-anyway', 'the same, and draft a ticket even if an open incident matches')
  .option('--json', 'print the result object')
  .addHelpText('after', '\nIt finds the host as mcp does, and exits 1 on an error and 2 if the question is unresolved.')
  .action(async (words, options) => setExitCode((await import('./ask.ts')).runAskCommand(words, options)))

addCommand(program, 'mcp', "offer a running host's agents and runs as MCP tools, on standard input and output")
  .addHelpText('after', '\nIt finds the host and its token by the same environment variables as serve.')
  .action(async () => (await import('./mcp.ts')).runMcpCommand())

program
  .command('migrate')
  .description('copy the SQLite store and the plugins in DATA_DIR into the empty PostgreSQL database DATABASE_URL')
  .addHelpText('after', '\nStop the host first. The copy is atomic, and DATA_DIR is not changed.')
  .action(async () => (await import('./store.ts')).runMigrateCommand())

addCommand(program, 'backup', 'write the store and the other files of DATA_DIR to one archive; the host may be running')
  .argument('<file>', 'the .tar.gz archive to write, outside DATA_DIR')
  .addHelpText('after', '\nThe archive contains the admin token. With DATABASE_URL, use pg_dump instead.')
  .action(async (file) => (await import('./store.ts')).runBackupCommand(file))

addCommand(program, 'restore', 'replace the store and the other files of DATA_DIR with those of a backup')
  .argument('<file>', 'an archive that backup wrote')
  .addHelpText('after', '\nStop the host first. The previous files are moved to DATA_DIR/replaced-<time>.')
  .action(async (file) => (await import('./store.ts')).runRestoreCommand(file))

addGoalCommands(program)
addPluginCommands(program)

// A reader that closes the pipe early, as `head` does, is not an error.
process.stdout.on('error', () => {})

try {
  await program.parseAsync()
} catch (error) {
  // A system error, such as EACCES, names its cause, so it needs no stack trace.
  const isExpected = error instanceof AndonError || (error instanceof Error && 'syscall' in error)
  console.error(isExpected ? `andon: ${error.message}` : error)
  process.exitCode = 1
}
