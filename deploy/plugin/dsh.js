// DSH's own module instances. A second copy would be useless: DSH tests object identity.
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'
import ours from './package.json' with { type: 'json' }

const require = createRequire(process.argv[1])
const { resolve } = require

// This DSH checks `engines` itself, but we cannot count on every other version to.
const { version } = require('@deepseek-ai/dsh-llm/package.json')
if (version !== ours.engines.dsh) {
  throw new Error(
    `This is DSH ${version}, and Ally supports only ${ours.engines.dsh}. Use \`ally web\`, or run \`ally plugin remove\`.`,
  )
}

const load = (name) => import(pathToFileURL(resolve(`@deepseek-ai/${name}`)).href)

export const { BlockAssembler, LlmError, createUserMessage, isAgentLoopRequest } = await load('dsh-llm')
export const { appendPluginRecord } = await load('dsh-session')
export const { buildForkSeed } = await load('dsh-session/fork')
export const { UserQuestionError } = await load('dsh-user-questions')
export const { FsError } = await load('dsh-fs')
export const { resolveDshHome } = await load('dsh-home-paths')
