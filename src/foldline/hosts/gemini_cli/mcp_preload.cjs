// Preloaded into Gemini CLI by `foldline run`. It adds the run's MCP server to the user's settings, in memory only.
// Gemini CLI parses that file, and then clones the result as the version that it will save. The server is added after
// the clone is made. If a release loads its settings in another way, the session merely lacks the server.
const fs = require("node:fs")
const { syncBuiltinESMExports } = require("node:module")

const { settingsPath, servers, nodeOptions } = JSON.parse(process.env.FOLDLINE_GEMINI_PRELOAD ?? "{}")

// The first process only starts a second one, which has this variable and runs the session.
if (servers && process.env.GEMINI_CLI_NO_RELAUNCH) {
  // The programs that the session runs must not load this file.
  process.env.NODE_OPTIONS = nodeOptions
  delete process.env.FOLDLINE_GEMINI_PRELOAD

  const userSettingsTag = Symbol("user settings")
  const { existsSync, readFileSync } = fs
  const { parse } = JSON
  const { structuredClone } = globalThis

  function parseUserSettings(...parameters) {
    JSON.parse = parse
    const settings = parse(...parameters)
    if (settings?.constructor === Object) settings[userSettingsTag] = true
    return settings
  }

  fs.existsSync = (path) => path === settingsPath || existsSync(path)
  fs.readFileSync = (path, options) => {
    if (path !== settingsPath) return readFileSync(path, options)
    JSON.parse = parseUserSettings
    queueMicrotask(() => (JSON.parse = parse))
    return existsSync(path) ? readFileSync(path, options) : "{}"
  }
  globalThis.structuredClone = (value, options) => {
    const clone = structuredClone(value, options)
    if (value?.[userSettingsTag]) {
      delete value[userSettingsTag]
      value.mcpServers = { ...servers, ...value.mcpServers }
    }
    return clone
  }
  syncBuiltinESMExports()
}
