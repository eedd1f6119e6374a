// The wheel of DSH 0.2.1rc2 packs one package where its web profile cannot find it, and the page
// then fails to load. `web.repair_rows()` has this run before the row that needs the package.
const { createRequire, registerHooks } = require('node:module')
const { join } = require('node:path')
const { pathToFileURL } = require('node:url')

const MISPLACED = '@deepseek-ai/dsh-host-directory-picker'

registerHooks({
  resolve(specifier, context, next) {
    try {
      return next(specifier, context)
    } catch (error) {
      if (specifier !== MISPLACED) throw error
      const dsh = join(process.argv[1], '../node_modules/@deepseek-ai/dsh')
      const neighbour = join(dsh, 'node_modules', `${MISPLACED}-browse`, 'package.json')
      return { url: pathToFileURL(createRequire(neighbour).resolve(MISPLACED)).href, shortCircuit: true }
    }
  },
})

// The value of that row's `disabled`.
module.exports = false
