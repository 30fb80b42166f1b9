// Written by `foldline setup --gateway`, and removed by `foldline unsetup`.
// It starts the background gateway, and routes the providers that a project or a later login adds.
import { execFile } from "node:child_process"
import { existsSync } from "node:fs"
import { connect } from "node:net"
import { promisify } from "node:util"

const { command, environment } = FOLDLINE_SETUP

async function routeSession(directory) {
  const options = { cwd: directory, env: { ...process.env, ...environment } }
  try {
    const { stdout } = await promisify(execFile)(command[0], command.slice(1), options)
    return JSON.parse(stdout)
  } catch (error) {
    throw new Error(error.stderr?.trim() || "foldline: cannot be started; install it and run `foldline setup --gateway`")
  }
}

function isListening(url) {
  const { hostname, port } = new URL(url)
  return new Promise((resolve) => {
    const socket = connect(Number(port), hostname, () => {
      socket.destroy()
      resolve(true)
    })
    socket.on("error", () => resolve(false))
  })
}

export const FoldlinePlugin = async ({ directory }) => {
  if (existsSync(process.env.FOLDLINE_RUN ?? "")) return {} // `foldline run` has routed this session
  let routedProviders = {}
  let routingError
  return {
    // opencode ignores an error in this hook, so it is thrown before each request instead.
    async config(config) {
      try {
        const { OPENCODE_CONFIG_CONTENT, ...variables } = await routeSession(directory)
        const settings = JSON.parse(OPENCODE_CONFIG_CONTENT)
        Object.assign(process.env, variables)
        config.enabled_providers = settings.enabled_providers
        config.provider ??= {}
        for (const name of settings.enabled_providers) {
          const { baseURL, headers } = settings.provider[name].options
          const options = config.provider[name]?.options
          config.provider[name] = {
            ...config.provider[name],
            options: { ...options, baseURL, ...(headers && { headers: { ...options?.headers, ...headers } }) },
          }
        }
        routedProviders = settings.provider
        // The last matching rule wins, so a project's rule for "*" would override the one for Foldline's tools.
        if (typeof config.permission === "object") {
          const { "foldline_*": action = "allow", ...rules } = config.permission
          config.permission = { ...rules, "foldline_*": action }
        }
      } catch (error) {
        routingError = error
      }
    },
    async "chat.params"({ model }) {
      if (routingError) throw routingError
      const url = routedProviders[model.providerID]?.options?.baseURL
      if (!url) throw new Error(`foldline: the provider ${model.providerID} is not routed; restart opencode`)
      if (!(await isListening(url))) await routeSession(directory)
    },
  }
}
