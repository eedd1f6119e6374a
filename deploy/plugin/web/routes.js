// The page's routes. They sit behind DSH's login and its check of Origin. All are POST, because a
// browser names the origin of every POST, and may leave it out of a GET.

export function registerRoutes(ctx, controls) {
  const route = (name, answer) => {
    const fetch = (request) =>
      request
        .json()
        .then(answer)
        .catch((error) => Response.json(toFailure(error), { status: 400 }))
    ctx.effect(() =>
      ctx.connection.fetch.register({ path: `/api/ally/${name}`, methods: ['POST'], requestBody: 'buffered', fetch }),
    )
  }
  /** Acts on a session, and answers with its state. */
  const onSession = (name, act) =>
    route(name, async (input) => {
      const session = await controls.find(input.session)
      await act(session, input)
      return Response.json(await controls.state(session))
    })
  const ofSession = (name, answer) =>
    route(name, async (input) => Response.json(await answer(await controls.find(input.session), input)))

  onSession('state', () => {})
  onSession('open', (session) => void controls.startAhead(session))
  onSession('select', (session, { harness }) => controls.select(session, String(harness)))
  onSession('end-background', (session, { pid }) => controls.endBackground(session, pid))
  ofSession('output', (session, { turn, key }) => ({ text: controls.outputOf(session, turn, key) }))
  ofSession('diff', async (session, { turn, path }) => ({ text: (await controls.diff(session, turn, path)).patch }))
  ofSession('undo', (session, { turn }) => controls.restore(session, 'UNDO', { turn }))
  ofSession('redo', (session, { turn }) => controls.restore(session, 'REDO', { turn }))
  route('install', ({ harness }) => streamed((send) => controls.install(harness, (progress) => send({ progress }))))
}

const toFailure = ({ code, message }) => ({ error: { code, message } })

/** Answers with server-sent events. The work goes on if the page is closed. */
function streamed(work) {
  const { readable, writable } = new TextEncoderStream()
  const writer = writable.getWriter()
  const send = (event) => writer.write(`data: ${JSON.stringify(event)}\n\n`).catch(() => {})
  work(send)
    .catch((error) => send(toFailure(error)))
    .then(() => writer.close())
    .catch(() => {})
  return new Response(readable, { headers: { 'content-type': 'text/event-stream', 'cache-control': 'no-transform' } })
}
