import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { startToolHost } from '../../../support/tool-host.ts'

const createSkillFile = (name, description, body = 'Measure twice.') =>
  `---\nname: ${name}\ndescription: ${description}\n---\n${body}\n`

process.env.LLM_API_KEY = 'not for scripts'

const WELDS = {
  'skills/welds/SKILL.md': createSkillFile('welds', 'Grades welds'),
  'skills/welds/references/grades.md': 'Grade A has no pores.',
  'skills/welds/.env': 'PASSWORD=hidden',
  'skills/welds/scripts/echo.js': 'console.log(JSON.stringify([process.argv.slice(2), process.env.LLM_API_KEY]))',
  'skills/welds/scripts/fail.js': 'console.error("No gauge"); process.exit(2)',
}

t.test(
  "only a skill's name and description are in the prompt, and only files in its directory can be read",
  async (t) => {
    const { goals, model, settings } = await startToolHost(t, {
      files: { ...WELDS, 'outside.txt': 'Not of the skill' },
    })
    const outside = join(settings.USE_CASE_CONFIGS_DIR, 'outside.txt')
    symlinkSync(outside, join(settings.USE_CASE_CONFIGS_DIR, 'skills/welds/references/link.md'))
    const createReadCall = (path) => ['read_skill_file', { skill: 'welds', path }]
    const invalidPaths = ['../../outside.txt', outside, 'references/link.md', '.env', 'absent.md']
    const history = await goals.run(
      ['load_skill', { skill: 'welds' }],
      createReadCall('references/grades.md'),
      ['load_skill', { skill: '../skills/welds' }],
      ...invalidPaths.map(createReadCall),
    )
    t.match(history, [
      { status: 'ok', result: /^Measure twice\.\n\nFiles: references\/grades\.md/ },
      { status: 'ok', result: 'Grade A has no pores.' },
      { status: 'error', result: 'There are: welds, shift-report' },
      ...invalidPaths.map(() => ({ status: 'error', result: /has no file/ })),
    ])
    const prompt = model.requests[0].messages[0].content
    t.match(prompt, '- welds: Grades welds')
    t.notMatch(prompt, 'Measure twice')
  },
)

t.test('a skill script requires approval, and its arguments are not passed to a shell', async (t) => {
  const { goals, settings } = await startToolHost(t, { files: WELDS })
  const marker = join(settings.DATA_DIR, 'marker')
  const args = [`; touch ${marker}`, `$(touch ${marker})`, '*']
  const runScript = async (script) => {
    const runId = await goals.start(['run_skill_script', { skill: 'welds', script, args }])
    await goals.approve(await goals.waitForApproval())
    return (await goals.getHistory(runId))[0]
  }
  t.same(JSON.parse((await runScript('echo.js')).result), [args, null])
  t.notOk(existsSync(marker))
  t.match(await runScript('scripts/fail.js'), {
    status: 'error',
    result: /exited with code 2\nStandard error:\nNo gauge/,
  })
  t.match(await runScript('../SKILL.md'), { status: 'error', result: /no such script/ })
})

t.test('a skill with many files lists its scripts, and marks the file list as truncated', async (t) => {
  const drawings = Array.from({ length: 300 }, (_, index) => [`skills/welds/assets/${index}.txt`, `Drawing ${index}`])
  const files = { ...WELDS, ...Object.fromEntries(drawings) }
  const { goals, model } = await startToolHost(t, { files, settings: { LLM_CONTEXT_TOKENS: 32_000 } })
  const runId = await goals.start(
    ['load_skill', { skill: 'welds' }],
    ['read_skill_file', { skill: 'welds', path: 'assets/99.txt' }],
    ['run_skill_script', { skill: 'welds', script: 'echo.js', args: ['a'] }],
  )
  await goals.approve(await goals.waitForApproval())
  t.match(await goals.getHistory(runId), [
    { status: 'ok', result: /Files, among others: / },
    { status: 'ok', result: 'Drawing 99' },
    { status: 'ok', result: '["a"]' },
  ])
  t.match(model.requests[1].messages.at(-1).content, 'scripts/echo.js')
})

t.test(
  'SKILL.md parses the same in every encoding and style, and an invalid skill is reported with its cause',
  async (t) => {
    const plain = createSkillFile('x', 'Grades welds')
    const files = {
      'skills/bom/SKILL.md': `\uFEFF${plain.replaceAll('\n', '\r\n')}`,
      'skills/folded/SKILL.md': createSkillFile('x', '>\n  Grades\n  welds'),
      'skills/lower/skill.md': `\n${plain}`,
      'skills/utf16/SKILL.md': Buffer.from(`\uFEFF${plain}`, 'utf16le'),
      'skills/with-colon/SKILL.md': createSkillFile('x', 'Use when: a weld is due'),
      'skills/bare/SKILL.md': 'No front matter',
      'skills/deep/SKILL.md': createSkillFile('x', '['.repeat(5000)),
      'skills/empty/notes.md': 'No main file',
    }
    const { api, settings } = await startToolHost(t, { files })
    const { skills, skipped_skills } = (await api.get('/api/skills')).body
    t.same(
      skills.slice(0, 5).map(({ description }) => description),
      [...Array(4).fill('Grades welds'), 'Use when: a weld is due'],
    )
    t.match(skipped_skills, [/bare: SKILL.md must begin with/, /deep: .*nests too deeply/, /empty: It has no SKILL.md/])

    const overrideDirectory = join(settings.USE_CASE_CONFIGS_DIR, 'skills/shift-report')
    mkdirSync(overrideDirectory)
    writeFileSync(join(overrideDirectory, 'SKILL.md'), createSkillFile('shift-report', 'Our own way'))
    const refreshedSkills = (await api.post('/api/refresh-config')).body.skills
    t.same(
      refreshedSkills.filter(({ name }) => name === 'shift-report'),
      [{ name: 'shift-report', description: 'Our own way' }],
    )
  },
)

t.test('the default shift-report skill loads untruncated, and refers only to existing tools', async (t) => {
  const { api, goals } = await startToolHost(t)
  const [loaded, template] = await goals.run(
    ['load_skill', { skill: 'shift-report' }],
    ['read_skill_file', { skill: 'shift-report', path: 'references/template.md' }],
  )
  t.match(loaded.result, /Never guess at a cause\.\n\nFiles: references\/template\.md$/)
  t.match(template.result, /## Act first/)
  const referencedTools = readFileSync('defaults/skills/shift-report/SKILL.md', 'utf8').match(
    /(?<=`)(list|get|read)_\w+/g,
  )
  const tools = (await api.get('/api/available-tools')).body.tools.map(({ name }) => name)
  t.same(
    referencedTools.filter((name) => !tools.includes(name)),
    [],
  )
  t.notOk(tools.includes('run_skill_script'), 'run_skill_script is not offered while no skill has a script')
})
