// Puts a CLI's question to the user through DSH, and so to whichever UI is attached.

export async function ask(ctx, agent, { id, approval, choice }, signal) {
  try {
    if (approval) {
      const outcome = await ctx.approval.request({ agent, toolName: approval.tool, reason: approval.subject, signal })
      return { id, allowed: outcome === 'allowed-once' }
    }
    const options = choice.options.map((label) => ({ label }))
    const questions = [{ id, question: choice.question, options, multiSelect: choice.multiple }]
    const [{ selected, custom }] = (await ctx.userQuestions.ask({ agent, questions, signal })).answers
    return { id, chosen: custom ? [...selected, custom] : selected }
  } catch {
    return { id } // Nobody was there to ask, or the turn has ended. No answer means no.
  }
}
