// The browser's half: the selector, the approvals, the badges, the totals and the background commands.
// It is one script because DSH tells the browser that we have changed by this file alone.
window.__ModuleLoader__.load({
  id: 'dsh-plugin-harness-ally',
  factory(require) {
    const { Fragment, createElement: h, useEffect, useRef, useState, useSyncExternalStore } = require('react')
    const { createPortal } = require('react-dom')
    const ui = require('@deepseek-ai/dsh-client-ui-primitives')

    const NAME = 'harness-ally'
    const OWN_HARNESS = 'dsh'
    const RETRY_MS = 1000
    const BACKGROUND_MS = 3000
    const COLOURS = /\p{Cc}\[[\d;]*m/gu

    // ---- State. It is fetched when something has happened. ----

    class Store {
      #listeners = new Set()
      value = {}

      set(change) {
        this.value = { ...this.value, ...change }
        for (const listener of this.#listeners) listener()
      }

      #subscribe = (listener) => {
        this.#listeners.add(listener)
        return () => this.#listeners.delete(listener)
      }

      use() {
        return useSyncExternalStore(this.#subscribe, () => this.value)
      }
    }

    async function post(route, input) {
      const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(input) }
      const response = await fetch(`api/ally/${route}`, request)
      if (response.ok) return response
      const { error } = await response.json().catch(() => ({ error: { message: `HTTP ${response.status}` } }))
      throw Object.assign(new Error(error.message), error)
    }

    /** Its value is `{state, error, menuOpen}`. `state` is unset until we know that the session is ours. */
    class Session extends Store {
      static all = new Map()
      #queue = Promise.resolve()
      #awaitedTurn = 0

      static of(id) {
        if (!Session.all.has(id)) Session.all.set(id, Object.assign(new Session(), { id }))
        return Session.all.get(id)
      }

      /** One at a time, so that an older state never replaces a newer. Resolves to whether it worked. */
      send(route, input) {
        return (this.#queue = this.#queue.then(async () => {
          try {
            this.set({ state: await (await post(route, { session: this.id, ...input })).json(), error: undefined })
            return true
          } catch (error) {
            this.set(error.code === 'NOT_OURS' ? { state: undefined, error: undefined } : { error: error.message })
            return false
          }
        }))
      }

      refresh() {
        if (this.value.state || this.value.error) return this.send('state')
      }

      /** For a question whose answer is not the state. */
      async ask(route, input) {
        return (await post(route, { session: this.id, ...input })).json()
      }

      /** Before the first turn DSH shows no command's answer, so a /harness that changed nothing opens the menu. */
      async commandRan(name, { kind, text }) {
        const before = this.value.state?.harness
        await this.refresh()
        if (name === 'rewind' && kind === 'success') openSession(text.split(' ').at(-1))
        const { harness, turns } = this.value.state ?? {}
        if (name !== 'harness' || !turns || turns.length || harness !== before) return
        this.set({ menuOpen: true, error: kind === 'error' ? text : undefined })
      }

      turnEnded(turn) {
        if (turn <= this.#awaitedTurn) return
        this.#awaitedTurn = turn
        this.refresh()
      }
    }

    /** Set once DSH's navigation has loaded. */
    let openSession = () => {}

    /** By harness id: `{progress}` while it installs, `{error}` if that failed. */
    const installs = new Store()

    async function install(harness, session) {
      session.set({ error: undefined })
      installs.set({ [harness]: { progress: '…' } })
      try {
        const reader = (await post('install', { harness })).body.pipeThrough(new TextDecoderStream()).getReader()
        for (let rest = '', part; !(part = await reader.read()).done;) {
          const events = (rest + part.value).split('\n\n')
          rest = events.pop()
          for (const event of events) {
            const { progress, error } = JSON.parse(event.slice('data: '.length))
            if (error) throw error
            installs.set({ [harness]: { progress } })
          }
        }
        await session.send('select', { harness })
        installs.set({ [harness]: undefined })
      } catch (error) {
        installs.set({ [harness]: { error: error.message } })
      }
    }

    // ---- The selector ----

    function Selector({ session, useSession, t }) {
      const { state, error, menuOpen: open = false } = session.use()
      const jobs = installs.use()
      const running = useSession((snapshot) => snapshot.running)
      const trigger = useRef()
      // Only on a change, or each turn would begin by drawing every badge again.
      const setOpen = (menuOpen) => void (menuOpen === open || session.set({ menuOpen }))
      useEffect(() => {
        session.send('open')
        // Another tab may have switched meanwhile.
        const refresh = () => session.refresh()
        window.addEventListener('focus', refresh)
        return () => window.removeEventListener('focus', refresh)
      }, [session])
      useEffect(() => setOpen(false), [session, running])
      // Without a first state there is no menu from which to try again.
      useEffect(() => {
        if (state || !error) return
        const timer = setInterval(() => session.refresh(), RETRY_MS)
        return () => clearInterval(timer)
      }, [session, state, error])
      if (!state) return null

      const choose = async (id) => {
        if (state.harnesses.find((harness) => harness.id === id).missing) {
          if (!jobs[id]?.progress) install(id, session)
        } else if (await session.send('select', { harness: id })) {
          setOpen(false)
          trigger.current?.focus()
        }
      }
      const toggle = () => {
        if (!open) session.refresh()
        setOpen(!open)
      }
      const current = state.harness ? harnessName(state, state.harness) : t('unknown')
      const anchor = h(
        'button',
        {
          ref: trigger,
          type: 'button',
          className: 'ally-trigger',
          disabled: running,
          title: t(running ? 'locked' : 'choose'),
          'aria-label': t('selector', { name: current }),
          'aria-haspopup': 'menu',
          'aria-expanded': open,
          onClick: toggle,
        },
        // Any wider, and DSH would fold its model selector into an icon.
        state.down
          ? h(ui.IconWarningOutlineRegular, { className: 'ally-warning' })
          : h(ui.IconApiOutlineRegular, { size: 14 }),
        current,
        h(ui.IconChevronDownOutlineRegular, { className: 'ally-chevron' }),
      )
      const items = state.harnesses.map((harness) => ({
        id: harness.id,
        disabled: Boolean(state.down) && harness.id !== OWN_HARNESS,
        label: h(HarnessRow, { harness, job: jobs[harness.id], selected: harness.id === state.harness, t }),
      }))
      const problem = error ?? (state.down ? `${t('down')} ${state.down}` : state.problems.join(' '))
      const place = { side: 'top', portal: true, listClassName: 'ally-menu' }
      return h(
        ui.Menu,
        { ...place, open, anchor, items, selectedId: state.harness, onSelect: choose, onClose: () => setOpen(false) },
        problem && h('p', { className: 'ally-problem', role: 'alert' }, problem),
      )
    }

    /** The row of a missing harness is its Install button. */
    function HarnessRow({ harness: { id, name, version, missing }, job, selected, t }) {
      const note = missing ? (job?.error ?? job?.progress ?? t('missing')) : id === OWN_HARNESS ? t('builtIn') : version
      const tone = missing && job?.error ? 'ally-bad' : 'ally-faint'
      return h(
        'span',
        { className: 'ally-row', 'aria-current': selected },
        h(
          'span',
          null,
          h('span', { className: missing ? 'ally-faint' : undefined }, name),
          ' ',
          h('small', { className: tone, 'aria-live': 'polite' }, note),
        ),
        missing && ' ',
        missing &&
          h('span', { className: 'ally-action' }, t(job?.progress ? 'installing' : job?.error ? 'retry' : 'install')),
      )
    }

    // ---- An approval ----

    const DIFF_TONES = { '+': 'ally-added', '-': 'ally-removed', '@': 'ally-faint' }

    /** Spells out the characters that draw nothing or reorder text, which could disguise a command. */
    const visible = (text) =>
      text.replace(
        /(?!\t)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
        (it) => `<U+${it.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}>`,
      )

    /** Each line has its number, which tells a line break from a long line that wraps. */
    function Lines({ text, isDiff }) {
      if (!text) return null
      const lines = text.replace(/\n$/, '').split('\n')
      return h(
        'pre',
        { className: isDiff ? 'ally-diff' : lines.length > 1 ? 'ally-numbered' : undefined },
        lines.map((line, key) =>
          h('span', { key, className: (isDiff && DIFF_TONES[line[0]]) || undefined }, visible(line) || '\n'),
        ),
      )
    }

    function ApprovalDetails({ approval: { kind, subject, changes = [], argumentsJson }, t }) {
      return h(
        Fragment,
        null,
        // An edit's subject is only its paths, which its changes name too.
        !(kind === 'KIND_EDIT' && changes.length) && h(Lines, { text: subject }),
        changes.map(({ verb, path, newPath, diff }, key) =>
          h(
            Fragment,
            { key },
            h('h3', null, `${t(verb)} `, h('code', null, visible(newPath ? `${path} → ${newPath}` : path))),
            h(Lines, { text: diff, isDiff: true }),
          ),
        ),
        h(Lines, { text: argumentsJson }),
      )
    }

    /** Takes the composer's place. `pending` is one of DSH's questions, which questions.js made. */
    function ApprovalCard({ pending, t }) {
      const [{ id, ally }] = pending.questions
      const { agent, task, approval } = ally
      const [answered, setAnswered] = useState(false)
      const [hasMore, setHasMore] = useState(false)
      const body = useRef()
      const measure = () =>
        setHasMore(body.current.scrollHeight - body.current.scrollTop - body.current.clientHeight > 4)
      useEffect(() => {
        const resizes = new ResizeObserver(() => body.current && measure())
        resizes.observe(body.current)
        return () => resizes.disconnect()
      }, [])
      const answer = (verdict) => {
        setAnswered(true)
        pending.answer({ answers: [{ id, selected: [verdict] }] }).catch(() => setAnswered(false))
      }
      const button = (verdict, variant) => {
        // The second half of a double click would answer the next card, unread.
        const onClick = ({ detail }) => detail > 1 || answer(verdict)
        return h(ui.Button, { variant, disabled: answered, onClick }, t(verdict))
      }
      const title = t(approval.kind, { agent, tool: visible(approval.tool) })
      const remark = (text) => text && h('p', { className: 'ally-faint' }, visible(text))
      return h(
        'section',
        {
          className: 'ally-approval',
          'aria-label': title,
          onKeyDown: ({ key }) => key === 'Escape' && answer('reject'),
        },
        h('h2', null, h(ui.StateDot, { state: answered ? 'ongoing' : 'warning' }), title),
        h(
          'div',
          { ref: body, className: 'ally-request', tabIndex: 0, onScroll: measure },
          remark(task && t('task', { task })),
          approval.note && h('p', null, visible(approval.note)),
          h(ApprovalDetails, { approval, t }),
        ),
        hasMore && h('p', { className: 'ally-warning' }, t('more')),
        remark(approval.always && t('alwaysNote', { what: approval.always })),
        h(
          'footer',
          null,
          button('reject', 'outline'),
          approval.always && button('always', 'outline'),
          button('once', 'primary'),
        ),
      )
    }

    // ---- What a turn did: its changed files, and the tools that DSH did not run itself ----

    const ROWS_SHOWN = 6
    const LETTERS = { added: 'A', modified: 'M', deleted: 'D', renamed: 'R' }

    /** A line that opens to a text, which `load` fetches the first time. */
    function Row({ load, isDiff, children }) {
      const [open, setOpen] = useState(false)
      const [text, setText] = useState()
      const toggle = () => {
        setOpen(!open)
        if (text === undefined) load().then(setText, ({ message }) => setText(message))
      }
      const chevron = h(ui.IconChevronDownOutlineRegular, { className: 'ally-chevron' })
      return h(
        'li',
        null,
        load
          ? h(
              'button',
              { type: 'button', className: 'ally-line', 'aria-expanded': open, onClick: toggle },
              ...children,
              chevron,
            )
          : h('div', { className: 'ally-line' }, ...children),
        open &&
          h('div', { className: isDiff ? 'ally-request' : 'ally-request ally-output' }, h(Lines, { text, isDiff })),
      )
    }

    /** Of many rows, those that are `urgent` stay in sight. `unlisted` are more that we do not have. */
    function Card({ heading, rows, urgent = () => false, unlisted = 0, footer, t }) {
      const [all, setAll] = useState(false)
      const shown = rows.filter((row, index) => all || index < ROWS_SHOWN || urgent(index))
      const hidden = rows.length - shown.length
      return h(
        'section',
        { className: 'ally-card' },
        h('header', null, ...heading),
        h('ul', null, shown),
        hidden > 0 &&
          h(
            'button',
            { type: 'button', className: 'ally-line ally-faint', onClick: () => setAll(true) },
            t('showMore', { count: hidden + unlisted }),
          ),
        !hidden && unlisted > 0 && h('p', { className: 'ally-faint' }, t('unlisted', { count: unlisted })),
        footer,
      )
    }

    const Counts = ({ added, removed }) =>
      added + removed > 0 &&
      h(
        'span',
        { className: 'ally-counts' },
        h('span', { className: 'ally-good' }, `+${added}`),
        ' ',
        h('span', { className: 'ally-bad' }, `-${removed}`),
      )

    function ChangedFiles({ session, turn, files: { changes, undone, nextUndo, nextRedo }, t }) {
      const [outcome, setOutcome] = useState({})
      const { files, count: total, added, removed } = changes[turn]
      const action = turn === nextUndo ? 'undo' : turn === nextRedo && 'redo'
      const restore = async () => {
        setOutcome({ busy: true })
        const done = await session.ask(action, { turn }).catch(({ message }) => ({ error: message }))
        await session.refresh()
        setOutcome(done)
      }
      const hunks = async (path) => {
        const { text } = await session.ask('diff', { turn, path })
        const start = text.search(/^@@ /m)
        return start < 0 ? t('noLines') : text.slice(start).replaceAll('\r\n', '\n')
      }
      const rows = files.map(({ path, oldPath, kind, ...counted }) =>
        h(Row, {
          key: path,
          isDiff: true,
          load: () => hunks(path),
          children: [
            h('abbr', { className: 'ally-faint', title: t(kind) }, LETTERS[kind]),
            h('code', null, visible(oldPath ? `${oldPath} → ${path}` : path)),
            h(Counts, counted),
          ],
        }),
      )
      const heading = [
        h('strong', null, t(total === 1 ? 'oneChanged' : 'changed', { count: count(total) })),
        h(Counts, { added, removed }),
        undone.includes(turn) && h('span', { className: 'ally-warning' }, t('undone')),
        action &&
          h(
            'button',
            { type: 'button', className: 'ally-action', disabled: outcome.busy, onClick: restore },
            t(action),
          ),
      ]
      const said = outcome.error ?? outcome.caveats?.map((caveat) => t('notRestored', { caveat })).join('\n')
      const footer = said && h('p', { role: 'alert', className: outcome.error ? 'ally-bad' : 'ally-faint' }, said)
      return h(Card, { heading, rows, unlisted: total - files.length, footer, t })
    }

    const MARKS = { OUTCOME_SUCCEEDED: '✓', OUTCOME_FAILED: '✗', OUTCOME_DECLINED: '⊘', OUTCOME_RUNNING: '■' }
    const ending = ({ outcome, exitCode }, t) => (exitCode ? t('exit', { code: exitCode }) : t(outcome))

    function Tools({ session, turn, state, t }) {
      const tools = state.work[turn]
      const output = async (key) => (await session.ask('output', { turn, key })).text.replace(COLOURS, '')
      const rows = tools.map((done) => {
        const { key, kind, tool, subject, outcome, delegate, hasOutput } = done
        const tone = outcome === 'OUTCOME_FAILED' ? 'ally-bad' : 'ally-faint'
        return h(Row, {
          key,
          load: hasOutput && (() => output(key)),
          children: [
            h('span', { className: tone, 'aria-hidden': true }, MARKS[outcome]),
            delegate && h('span', { className: 'ally-faint' }, harnessName(state, delegate)),
            h(
              'code',
              { title: subject },
              visible((kind === 'KIND_COMMAND' ? subject : `${tool} ${subject}`).replace(/\s*\n\s*/g, ' ⏎ ')),
            ),
            outcome !== 'OUTCOME_SUCCEEDED' && h('span', { className: tone }, ending(done, t)),
          ],
        })
      })
      const heading = [h('strong', null, t(tools.length === 1 ? 'oneTool' : 'tools', { count: tools.length }))]
      return h(Card, { heading, rows, urgent: (index) => tools[index].outcome !== 'OUTCOME_SUCCEEDED', t })
    }

    // ---- The badge of a turn ----

    const TONES = {
      VERIFICATION_VERIFIED: 'ally-good',
      VERIFICATION_FAILED: 'ally-bad',
      VERIFICATION_STALE: 'ally-warning',
    }

    function Badge({ session, turn: { turn }, t }) {
      const { state } = session.use()
      const badge = state?.turns.find((ended) => ended.turn === turn)
      const [open, setOpen] = useState(false)
      useEffect(() => {
        if (state && !badge) session.turnEnded(turn)
      }, [session, state, badge, turn])
      if (!badge) return null
      const { reason, changedTests = [], changedTestCount } = badge.verificationNote ?? {}
      const more = changedTestCount > changedTests.length ? ` +${changedTestCount - changedTests.length}` : ''
      const notes = [
        badge.nextStep,
        reason,
        changedTests.length && t('testsChangedNote', { files: changedTests.join(', ') + more }),
      ]
      const label = [harnessName(state, badge.harness), badge.model].filter(Boolean).join(' · ')
      return h(
        'div',
        { className: 'ally-badge' },
        state.work[turn] && h(Tools, { session, turn, state, t }),
        state.files?.changes[turn] && h(ChangedFiles, { session, turn, files: state.files, t }),
        [...(badge.denials ?? []), ...notes.filter(Boolean)].map((denial) => h(Denial, { key: denial, denial })),
        h(
          'button',
          { type: 'button', className: 'ally-chip', 'aria-expanded': open, onClick: () => setOpen(!open) },
          label,
          h(ui.IconChevronDownOutlineRegular, { className: 'ally-chevron' }),
        ),
        badge.usage &&
          h(
            'span',
            { className: `ally-checks ${TONES[badge.verification] ?? 'ally-faint'}`, title: t('checksNote') },
            t(badge.verification),
          ),
        changedTests.length > 0 && h('span', { className: 'ally-checks ally-warning' }, t('testsChanged')),
        open &&
          (badge.usage
            ? h(Details, { badge, t })
            : h('p', { className: 'ally-details' }, t(state.down ? 'down' : 'noDetails'))),
      )
    }

    function Denial({ denial }) {
      const parts = denial
        .split(/`([^`]+)`/)
        .map((part, index) => (index % 2 ? h('code', null, visible(part)) : visible(part)))
      return h('p', { className: 'ally-denial', role: 'note' }, ...parts)
    }

    function Details({ badge: { lane, laneReason, usage, cacheHitRate, unfinished, work }, t }) {
      const { files, deleted, commands, failures, moreFiles, moreCommands, moreFailures } = work
      const more = (left) => (left ? [t('unlisted', { count: left })] : [])
      const fact = (name, lines) =>
        lines.length > 0 && h(Fragment, null, h('dt', null, t(name)), ...lines.map((line) => h('dd', null, line)))
      const code = (text) => h('code', null, text)
      const attempt = (tried) => {
        const tone = tried.outcome === 'OUTCOME_FAILED' ? 'ally-bad' : 'ally-faint'
        return h(
          Fragment,
          null,
          code(tried.subject || tried.tool),
          ' ',
          h('span', { className: tone }, `· ${ending(tried, t)}`),
        )
      }
      return h(
        'dl',
        { className: 'ally-details' },
        fact('lane', lane === 'LANE_MODE_UNSPECIFIED' ? [] : [`${t(lane)} · ${laneReason}`]),
        fact('tokens', [BUCKETS.map((bucket) => `${t(bucket)} ${count(usage[bucket])}`).join(' · ')]),
        fact('hitRate', [percent(cacheHitRate)]),
        fact('ledger', unfinished ? [t('unfinished')] : []),
        fact('files', [...files.filter((path) => !deleted.includes(path)).map(code), ...more(moreFiles)]),
        fact('deleted', deleted.map(code)),
        fact('commands', [...commands.map(attempt), ...more(moreCommands)]),
        fact('failures', [...failures.map(attempt), ...more(moreFailures)]),
      )
    }

    // ---- The whole session ----

    function Totals({ session, t }) {
      const { state } = session.use()
      if (!state?.usage?.rows.length) return null
      const { rows, total } = state.usage
      const line = (name, { turns, usage, cacheHitRate }) =>
        h(
          'tr',
          null,
          h('th', { scope: 'row' }, name),
          ...[turns, ...BUCKETS.map((bucket) => count(usage[bucket])), percent(cacheHitRate)].map((cell) =>
            h('td', null, cell),
          ),
        )
      return h(
        Popover,
        {
          label: h(
            'span',
            null,
            t('totals'),
            h(
              'span',
              { className: 'ally-wide' },
              t('totalsFigures', { tokens: brief(total.tokens), rate: percent(total.cacheHitRate) }),
            ),
          ),
          title: t('totalsTitle'),
          side: 'top',
        },
        h(
          'table',
          null,
          h(
            'thead',
            null,
            h(
              'tr',
              null,
              h('td'),
              ...['turns', ...BUCKETS, 'hitRate'].map((name) => h('th', { scope: 'col' }, t(name))),
            ),
          ),
          h('tbody', null, ...rows.map((row) => line(`${harnessName(state, row.harness)} · ${row.model}`, row))),
          h('tfoot', null, line(t('total'), total)),
        ),
        h('p', { className: 'ally-faint' }, t('totalsNote')),
      )
    }

    function Background({ session, t }) {
      const { state, error } = session.use()
      const isAny = Boolean(state?.background.length)
      // Nothing tells us when one ends by itself.
      useEffect(() => {
        const timer = isAny && setInterval(() => document.hidden || session.refresh(), BACKGROUND_MS)
        return () => clearInterval(timer)
      }, [session, isAny])
      if (!isAny) return null
      const end = async (pid) => (await session.send('end-background', { pid })) || session.refresh()
      return h(
        Popover,
        {
          label: t('background', { count: state.background.length }),
          title: t('backgroundTitle'),
          side: 'bottom',
          onOpen: () => session.refresh(),
        },
        state.background.map(({ pid, harness, command }) =>
          h(
            'div',
            { key: pid, className: 'ally-row' },
            h(
              'span',
              null,
              h('code', null, command),
              h('small', { className: 'ally-faint' }, `${harnessName(state, harness)} · ${pid}`),
            ),
            h(
              'button',
              {
                type: 'button',
                className: 'ally-action',
                'aria-label': `${t('end')} ${command}`,
                onClick: () => end(pid),
              },
              t('end'),
            ),
          ),
        ),
        error && h('p', { className: 'ally-problem', role: 'alert' }, error),
      )
    }

    function Popover({ label, title, side, onOpen, children }) {
      const [open, setOpen] = useState(false)
      const [anchorRef, panelRef] = [useRef(), useRef()]
      const place = ui.useAnchoredPosition({ open, anchorRef, panelRef, side, gap: 6, margin: 12 })
      ui.useDismissOnOutsidePointer(anchorRef, open, setOpen, panelRef)
      useEffect(() => {
        if (!open) return
        panelRef.current.focus()
        onOpen?.()
      }, [open])
      const onKeyDown = ({ key }) => {
        if (key !== 'Escape') return
        setOpen(false)
        anchorRef.current.focus()
      }
      const panel = {
        ref: panelRef,
        role: 'dialog',
        'aria-label': title,
        tabIndex: -1,
        className: 'ally-popover',
        style: place,
        onKeyDown,
      }
      return h(
        Fragment,
        null,
        h(
          'button',
          {
            ref: anchorRef,
            type: 'button',
            className: 'ally-chip',
            'aria-haspopup': 'dialog',
            'aria-expanded': open,
            onClick: () => setOpen(!open),
          },
          label,
        ),
        open && createPortal(h(ui.MenuSurface, panel, h('h2', null, title), children), document.body),
      )
    }

    // ---- Words and looks ----

    const BUCKETS = ['input', 'cacheRead', 'cacheWrite', 'output']
    const count = new Intl.NumberFormat('en').format
    const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 }).format
    const harnessName = ({ harnesses }, id) => harnesses.find((harness) => harness.id === id)?.name ?? id
    const percent = (rate) => (rate === undefined ? '–' : `${Math.floor(100 * rate + 1e-9)}%`)

    /** English, then Chinese. */
    const WORDS = {
      selector: ['Harness: {name}', 'Harness：{name}'],
      choose: ['Choose the harness for the next turn', '选择执行下一轮的 Harness'],
      locked: ['Locked while a turn runs', '本轮结束后才能切换'],
      unknown: ['unknown', '未知'],
      down: [
        "Ally's services are down. DSH's own harness still works.",
        'Ally 的服务不可用，仍可使用 DSH 自带的 Harness。',
      ],
      builtIn: ['Built in', '内置'],
      missing: ['Not installed', '未安装'],
      install: ['Install', '安装'],
      installing: ['Installing…', '安装中…'],
      retry: ['Retry', '重试'],
      KIND_COMMAND: ['{agent} wants to run a command ({tool})', '{agent} 请求运行命令（{tool}）'],
      KIND_EDIT: ['{agent} wants to change files ({tool})', '{agent} 请求修改文件（{tool}）'],
      KIND_READ: ['{agent} wants to read ({tool})', '{agent} 请求读取（{tool}）'],
      KIND_OTHER: ['{agent} wants to use a tool ({tool})', '{agent} 请求使用工具（{tool}）'],
      VERB_EDIT: ['Edit', '编辑'],
      VERB_CREATE: ['Create', '新建'],
      VERB_OVERWRITE: ['Overwrite', '覆盖'],
      VERB_DELETE: ['Delete', '删除'],
      VERB_MOVE: ['Move', '移动'],
      task: ['Delegated task: {task}', '委派的任务：{task}'],
      more: ['↓ There is more. Scroll to see all of it.', '↓ 还有更多内容，请滚动查看。'],
      alwaysNote: [
        'Always covers {what}. “ally trust --forget” takes it back.',
        '“始终允许”的范围：{what}。可用 ally trust --forget 撤销。',
      ],
      reject: ['Reject', '拒绝'],
      once: ['Allow once', '允许一次'],
      always: ['Always for this project', '在此项目中始终允许'],
      lane: ['Lane', '通道'],
      LANE_MODE_FRESH: ['Fresh', '新建'],
      LANE_MODE_RESUME: ['Resumed', '续用'],
      LANE_MODE_HANDOFF: ['Handoff', '交接'],
      tokens: ['Tokens', 'Token'],
      input: ['Input', '输入'],
      cacheRead: ['Cache read', '缓存读取'],
      cacheWrite: ['Cache write', '缓存写入'],
      output: ['Output', '输出'],
      hitRate: ['Cache hit', '缓存命中'],
      ledger: ['Ledger', '工作记录'],
      unfinished: ['Unfinished work', '未完成的工作'],
      files: ['Changed', '修改的文件'],
      commands: ['Commands', '命令'],
      failures: ['Failed', '失败的尝试'],
      changed: ['{count} files changed', '修改了 {count} 个文件'],
      oneChanged: ['1 file changed', '修改了 1 个文件'],
      tools: ['{count} tools run', '运行了 {count} 个工具'],
      oneTool: ['1 tool run', '运行了 1 个工具'],
      added: ['Added', '新增'],
      modified: ['Modified', '修改'],
      deleted: ['Deleted', '删除'],
      renamed: ['Renamed', '重命名'],
      noLines: [
        'No lines to show: it is binary, empty or too large, or only its name or mode changed.',
        '没有可显示的行：文件为二进制、为空或过大，或仅名称或权限有变。',
      ],
      showMore: ['Show {count} more', '显示其余 {count} 项'],
      unlisted: ['and {count} more', '另有 {count} 项'],
      undo: ['Undo', '撤销'],
      redo: ['Redo', '重做'],
      undone: ['undone', '已撤销'],
      notRestored: ['Not restored. {caveat}', '未恢复：{caveat}'],
      exit: ['failed with code {code}', '失败，退出码 {code}'],
      OUTCOME_RUNNING: ['did not end', '未结束'],
      OUTCOME_SUCCEEDED: ['succeeded', '成功'],
      OUTCOME_FAILED: ['failed', '失败'],
      OUTCOME_DECLINED: ['declined', '已拒绝'],
      VERIFICATION_NOT_CHECKED: ['not checked', '未检查'],
      VERIFICATION_VERIFIED: ['verified', '已验证'],
      VERIFICATION_FAILED: ['failed', '未通过'],
      VERIFICATION_STALE: ['stale', '已过期'],
      testsChanged: ['tests changed', '测试已改动'],
      testsChangedNote: [
        'Existing tests or checks were changed or deleted: {files}',
        '已有测试或检查被修改或删除：{files}',
      ],
      checksNote: [
        "The project's checks when this turn ended, by their receipts",
        '本轮结束时项目检查的状态，以回执为准',
      ],
      noDetails: ['No details are stored for this turn.', '没有保存这一轮的详情。'],
      totals: ['All calls', '全部调用'],
      totalsFigures: [': {tokens} tok · {rate} cached', '：{tokens} tok · 缓存命中 {rate}'],
      totalsTitle: ['Tokens of all model calls in this session', '本会话全部模型调用的 Token'],
      totalsNote: [
        "DSH's own meter sees only the last call of each turn that another harness runs.",
        '由其他 Harness 执行的轮次，DSH 自带的统计只计入最后一次调用。',
      ],
      turns: ['Turns', '轮次'],
      total: ['Total', '合计'],
      background: ['{count} in the background', '{count} 个后台命令'],
      backgroundTitle: ['Background commands', '后台命令'],
      end: ['End', '结束'],
    }
    const language = (index) => Object.fromEntries(Object.entries(WORDS).map(([key, words]) => [key, words[index]]))

    // Every colour is one of DSH's own, which follow its theme.
    const STYLES = `
      .ally-trigger, .ally-chip { display: inline-flex; align-items: center; gap: 4px; border: 0; border-radius: var(--dsw-radius-sm);
        background: none; font: inherit; white-space: nowrap; cursor: pointer; outline: none }
      .ally-trigger { height: 28px; padding: 0 4px 0 8px; font-size: 13px; color: var(--dsw-alias-label-secondary) }
      .ally-chip { height: 22px; padding: 0 8px; font-size: 12px; color: var(--dsw-alias-label-tertiary) }
      .ally-badge .ally-chip { padding-right: 5px; box-shadow: inset 0 0 0 .5px var(--dsw-alias-border-l3) }
      :is(.ally-trigger, .ally-chip, button.ally-action):hover:enabled { background: var(--dsw-alias-interactive-bg-hover) }
      :is(.ally-trigger, .ally-chip):focus-visible { box-shadow: 0 0 0 2px var(--dsw-alias-state-business-primary) }
      .ally-trigger:disabled { color: var(--dsw-alias-label-caption); cursor: default }
      .ally-chevron { flex: none; color: var(--dsw-alias-label-caption); transition: transform .12s }
      [aria-expanded=true] > .ally-chevron { transform: rotate(180deg) }
      .ally-faint { color: var(--dsw-alias-label-tertiary) }
      .ally-checks { margin-left: 8px; font-size: 12px }
      .ally-good { color: var(--dsw-alias-state-success-primary) }
      .ally-bad { color: var(--dsw-alias-state-error-primary) }
      .ally-warning { color: var(--dsw-alias-state-warn-label) }
      .ally-menu.ally-menu { width: 264px }
      .ally-row { display: flex; align-items: center; justify-content: space-between; gap: 12px; white-space: normal; overflow-wrap: anywhere }
      .ally-row small { display: block; font-size: 11px; line-height: 16px }
      .ally-action { flex: none; padding: 0 10px; border: .5px solid var(--dsw-alias-border-l3); border-radius: var(--dsw-radius-sm);
        background: none; color: var(--dsw-alias-label-primary); font: inherit; font-size: 12px; line-height: 22px; cursor: pointer }
      .ally-problem { margin: 4px 0 0; padding: 6px 8px; border-radius: var(--dsw-radius-md); font-size: 11px; line-height: 16px; overflow-wrap: anywhere;
        background: var(--dsw-alias-interactive-bg-hover-danger); color: var(--dsw-alias-state-error-primary) }
      .ally-details { margin: 6px 0 0; padding: 10px 12px; border: .5px solid var(--dsw-alias-border-l2); border-radius: var(--dsw-radius-md);
        font-size: 12px; line-height: 20px; color: var(--dsw-alias-label-secondary) }
      dl.ally-details { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px }
      .ally-details dt { grid-column: 1; color: var(--dsw-alias-label-tertiary) }
      .ally-details dd { grid-column: 2; margin: 0; overflow-wrap: anywhere }
      :is(.ally-details, .ally-popover, .ally-denial, .ally-request) :is(code, pre) { font-family: ui-monospace, Menlo, Consolas, monospace; font-size: 11.5px }
      .ally-denial { margin: 0 0 8px; padding: 8px 12px; border-radius: var(--dsw-radius-md); font-size: 13px; line-height: 20px; overflow-wrap: anywhere;
        background: var(--dsw-alias-state-warn-tertiary); color: var(--dsw-alias-label-primary) }
      .ally-badge { width: 100%; min-width: 0 }
      .ally-card { margin: 0 0 8px; border: .5px solid var(--dsw-alias-border-l2); border-radius: var(--dsw-radius-lg); overflow: hidden;
        font-size: 13px; line-height: 20px; color: var(--dsw-alias-label-secondary) }
      .ally-card header { display: flex; align-items: center; gap: 8px; flex-wrap: wrap; min-height: 36px; padding: 0 8px 0 12px; white-space: nowrap; border-bottom: .5px solid var(--dsw-alias-border-l2) }
      .ally-card strong { font-weight: 500; color: var(--dsw-alias-label-primary) }
      .ally-card header .ally-action { margin-left: auto }
      .ally-card ul { margin: 0; padding: 0; list-style: none }
      .ally-card > p { margin: 0; padding: 4px 12px 8px; font-size: 12px; white-space: pre-wrap; overflow-wrap: anywhere }
      .ally-line { display: flex; align-items: center; gap: 8px; box-sizing: border-box; width: 100%; padding: 4px 12px; border: 0; background: none;
        font: inherit; font-size: 12px; text-align: left; white-space: nowrap }
      .ally-line:not(.ally-faint) { color: inherit }
      button.ally-line { cursor: pointer }
      button.ally-line:is(:hover, :focus-visible) { background: var(--dsw-alias-interactive-bg-hover); outline: none }
      .ally-line > :first-child { flex: none; width: 12px; text-decoration: none }
      .ally-line code { flex: 1; min-width: 0; overflow: hidden; text-overflow: ellipsis; font-family: ui-monospace, Menlo, Consolas, monospace; font-size: 12px }
      .ally-counts { font-size: 12px; font-variant-numeric: tabular-nums }
      .ally-card .ally-request { margin: 2px 0 8px; padding: 0 12px; overflow-wrap: anywhere }
      .ally-request.ally-output pre > span { padding-left: 10px }
      .ally-output pre > span::before { display: none }
      @media (max-width: 520px) { .ally-wide, .ally-card header .ally-counts { display: none } }
      .ally-approval { box-sizing: border-box; width: calc(100% - 32px); max-width: var(--dsh-chat-content-width); margin: 8px auto 12px; overflow: hidden;
        border: 1px solid var(--dsw-alias-state-warn-secondary); border-radius: var(--dsw-radius-xl); background: var(--dsw-specific-input-major);
        color: var(--dsw-alias-label-primary); font-size: 13px; line-height: 20px; overflow-wrap: anywhere }
      .ally-approval :is(h2, h3, p) { margin: 0; font-size: inherit }
      .ally-approval :is(h2, h3) { font-weight: 500 }
      .ally-approval h2 { display: flex; align-items: center; gap: 8px; padding: 10px 16px; background: var(--dsw-alias-state-warn-tertiary) }
      .ally-approval > p { padding: 8px 16px 0; font-size: 12px }
      .ally-approval footer { display: flex; flex-wrap: wrap; justify-content: flex-end; gap: 8px; padding: 12px 16px }
      .ally-request { display: grid; gap: 6px; max-height: 40vh; margin-top: 12px; padding: 0 16px; overflow-y: auto }
      .ally-request pre { margin: 0; padding: 6px 0; border: .5px solid var(--dsw-alias-border-l3); border-radius: var(--dsw-radius-sm); white-space: break-spaces; tab-size: 4 }
      .ally-request pre > span { display: block; padding: 0 10px }
      .ally-request .ally-diff > span { padding-left: calc(10px + 1ch); text-indent: -1ch; word-break: break-all }
      .ally-request .ally-numbered > span { position: relative; padding-left: 6ch; counter-increment: line }
      .ally-numbered { counter-reset: line }
      .ally-numbered > span::before { content: counter(line); position: absolute; left: 0; width: 4.5ch; text-align: right; white-space: pre; color: var(--dsw-alias-label-caption) }
      .ally-added { background: color-mix(in srgb, var(--dsw-alias-state-success-primary) 14%, transparent) }
      .ally-removed { background: color-mix(in srgb, var(--dsw-alias-state-error-primary) 14%, transparent) }
      .ally-popover.ally-popover { position: fixed; z-index: 1100; display: grid; gap: 8px; box-sizing: border-box; min-width: 280px; max-width: min(680px, 100vw - 24px);
        padding: 12px 14px; outline: none; box-shadow: var(--dsw-elevation-prominent); font-size: 12px; line-height: 20px; color: var(--dsw-alias-label-primary) }
      .ally-popover :is(h2, p) { margin: 0; font-size: inherit }
      .ally-popover :is(h2, tfoot *) { font-weight: 500 }
      .ally-popover table { border-collapse: collapse; font-variant-numeric: tabular-nums }
      .ally-popover :is(td, th) { padding: 2px 0 2px 14px; text-align: right; font-weight: inherit }
      .ally-popover th[scope=row] { padding-left: 0; text-align: left }
      .ally-popover thead { color: var(--dsw-alias-label-tertiary) }
      .ally-popover tfoot { border-top: .5px solid var(--dsw-alias-border-l3) }
    `

    // ---- Joining DSH ----

    /** A session with no preset may have been begun in our terminal. The host knows. */
    const inOurSessions = (Component) => (props) => {
      const preset = props.useProjection('agentPreset')
      if (preset !== NAME && preset !== null) return null
      return h(Component, { ...props, key: props.sessionId, session: Session.of(props.sessionId) })
    }

    /**
     * DSH would return to the session that any tab showed last. A tab that is reloaded keeps its own,
     * and after a new `ally web` a new tab begins on its folder.
     */
    function openFirstSession(ctx) {
      openSession = (id) => ctx.sessions.refresh().then(() => ctx.uiWorkspace.openSession(id))
      const launch = window.__ALLY_LAUNCH__
      const { shown, launched } = reloaded
      const lists = [ctx.workspaces.list, ctx.sessions.list]
      const check = () => {
        if (lists.some((list) => list.getSnapshot().phase !== 'ready')) return
        for (const unsubscribe of subscriptions) unsubscribe()
        const isNewLaunch = launch && localStorage.getItem(NAME) !== launch.id
        if (launch) localStorage.setItem(NAME, launch.id)
        if (shown && launched === launch?.workspace && ctx.sessions.list.getSnapshot().byId[shown])
          ctx.uiWorkspace.openSession(shown)
        else if (isNewLaunch) ctx.uiWorkspace.startSession(launch.workspace)
      }
      const subscriptions = lists.map((list) => list.subscribe(check))
      check()
    }

    /** What this tab noted before it was reloaded. */
    const reloaded = JSON.parse(sessionStorage.getItem(NAME) ?? '{}')

    function Bookmark({ sessionId }) {
      useEffect(() => {
        sessionStorage.setItem(NAME, JSON.stringify({ shown: sessionId, launched: window.__ALLY_LAUNCH__?.workspace }))
      }, [sessionId])
      return null
    }

    // When its server is restarted, DSH swaps its own plugins under the page, which then goes blank.
    window.addEventListener('error', ({ error }) => {
      if (/rendered without an installed adapter/.test(error?.message) && performance.now() > RETRY_MS * 3)
        location.reload()
    })

    function apply(ctx) {
      ctx.effect(() => ctx.locale.register(NAME, { en: language(0), zh: language(1) }))
      ctx.effect(() => {
        const style = document.head.appendChild(Object.assign(document.createElement('style'), { textContent: STYLES }))
        return () => style.remove()
      })
      const fill = (name, id, Component) =>
        ctx.slots.inject(name, () =>
          ctx.slots.register({ name, id: `${NAME}-${id}`, order: 50, locale: NAME }, inOurSessions(Component)),
        )
      fill('conversation.input.right', 'selector', Selector)
      fill('conversation.chat.turnTail', 'badge', Badge)
      fill('conversation.composer.dock', 'totals', Totals)
      fill('conversation.session.header.actions', 'background', Background)
      ctx.slots.inject('conversation.input.right', () =>
        ctx.slots.register({ name: 'conversation.input.right', id: `${NAME}-bookmark`, order: 51 }, Bookmark),
      )
      // The lower priority is tried first, so DSH's card for questions gets only the others.
      const select = ({ pendingInteraction: pending }) => (pending?.questions?.[0].ally?.approval ? pending : null)
      ctx.slots.inject('conversation.composer', () =>
        ctx.slots.register({ name: 'conversation.composer', priority: -1, select, locale: NAME }, ({ matched, t }) =>
          h(ApprovalCard, { key: matched.key, pending: matched, t }),
        ),
      )
      ctx.on('command/executed', (id, name, result) => Session.all.get(id)?.commandRan(name, result))
      ctx.inject(['sessions', 'uiWorkspace', 'workspaces'], openFirstSession)
    }

    return { inject: ['locale', 'slots'], apply }
  },
})
