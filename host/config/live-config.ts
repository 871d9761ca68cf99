import type { Config, ConfigProvider } from '../../core/config/config.ts'
import { getErrorMessage } from '../../core/util/errors.ts'
import { readFileStamp } from '../../core/util/file-stamp.ts'
import type { Logger } from '../../core/util/logger.ts'
import { getPolicyPath } from './config-files.ts'
import { loadConfig, type ConfigOptions } from './load-config.ts'
import { listPromptFiles } from './load-prompts.ts'

/** Checks the file stamps before each run. Unlike a file watcher, this misses no edit on any file system. */
export class LiveConfig implements ConfigProvider {
  readonly #options: ConfigOptions
  readonly #logger: Logger
  #stamp: string
  #config: Promise<Config>
  #reloadError: string | undefined
  #checkedThisIteration = false

  /** The first `getCurrent()` rejects if the configuration is not valid. */
  constructor(options: ConfigOptions, logger: Logger) {
    this.#options = options
    this.#logger = logger
    this.#stamp = this.#readStamp()
    this.#config = this.#load()
  }

  getCurrent(): Promise<Config> {
    // In a cluster, a plugin change can arrive in the same event loop iteration as a run that needs it.
    if (this.#checkedThisIteration && !this.#options.settings.DATABASE_URL) return this.#config
    this.#checkedThisIteration = true
    setImmediate(() => (this.#checkedThisIteration = false))
    const stamp = this.#readStamp()
    if (stamp !== this.#stamp) {
      this.#stamp = stamp
      this.#config = this.#config.then((previous) => this.#reload(previous))
    }
    return this.#config
  }

  /** Returns the error of the last reload, while the last valid configuration is in use instead. */
  getReloadError(): string | undefined {
    return this.#reloadError
  }

  #readStamp(): string {
    const { settings, plugins } = this.#options
    const paths = [settings.AGENTS_CONFIG_PATH, getPolicyPath(settings), ...listPromptFiles(settings)]
    return paths.map(readFileStamp).join() + plugins.getStamp()
  }

  async #load(): Promise<Config> {
    const config = await loadConfig(this.#options)
    for (const note of config.notes) this.#logger.info(note)
    for (const warning of config.warnings) this.#logger.warn(warning)
    return config
  }

  async #reload(previous: Config): Promise<Config> {
    try {
      const config = await this.#load()
      this.#reloadError = undefined
      this.#logger.info('The configuration was reloaded')
      return config
    } catch (error) {
      this.#reloadError = getErrorMessage(error)
      this.#logger.error(`The last good configuration stays in use. ${this.#reloadError}`)
      return previous
    }
  }
}
