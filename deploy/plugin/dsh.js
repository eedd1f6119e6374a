// DSH's own module instances. A second copy would be useless: DSH tests object identity.
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'

const { resolve } = createRequire(process.argv[1])
const load = (name) => import(pathToFileURL(resolve(`@deepseek-ai/${name}`)).href)

export const { BlockAssembler, LlmError, createUserMessage, isAgentLoopRequest } = await load('dsh-llm')
export const { appendPluginRecord } = await load('dsh-session')
export const { resolveDshHome } = await load('dsh-home-paths')
