"""Makes the account of a turn from its dispatches, for its last event and for a report alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from ally_protos.v1.history_pb2 import TurnInfo
from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.model_pb2 import Failure, ToolCall, Usage
from ally_protos.v1.turn_pb2 import STATUS_COMPLETED, TurnResult, Work

from ...common.names import OWN_HARNESS
from ...common.provider_errors import NEXT_STEPS, in_words
from ...common.usage import cache_hit_rate, total


@dataclass(frozen=True)
class StepOutcome:
    """A step's dispatch, and what the store does not keep of it."""

    dispatch: Dispatch
    text: str
    failure: Failure | None = None
    warm: bool = False
    meter: Usage | None = None
    calls: Sequence[ToolCall] = ()
    began_planning: bool = False


def account(info: TurnInfo, dispatches: Sequence[Dispatch]) -> TurnResult:
    result = TurnResult(
        session=info.session,
        turn=info.turn,
        harness=info.harness,
        model=info.model,
        status=info.status,
        next_step=NEXT_STEPS.get(info.failure_code, ""),
    )
    if not dispatches:
        return result
    # Delegations add tokens and work. The model, lane and verification are those of the steps.
    if steps := [dispatch for dispatch in dispatches if not dispatch.delegation]:
        first = steps[0]
        result.provider, result.model = first.provider, first.model
        result.lane, result.lane_reason = first.lane, first.lane_reason
        result.verification = steps[-1].verification
        # A step in which no tool could write has not looked for changed tests.
        notes = [step.verification_note for step in steps]
        tests = next((it for it in reversed(notes) if it.changed_tests), notes[-1])
        if tests.changed_tests or notes[-1].reason:
            result.verification_note.CopyFrom(tests)
            result.verification_note.reason = notes[-1].reason
    works = [dispatch.work for dispatch in dispatches]
    usage = total(dispatch.usage for dispatch in dispatches)
    whole = TurnResult(
        usage=usage,
        cache_hit_rate=cache_hit_rate(usage),
        unfinished=any(dispatch.status != STATUS_COMPLETED for dispatch in dispatches),
        denials=dict.fromkeys(denial for dispatch in dispatches for denial in dispatch.denials),
        work=Work(
            files=dict.fromkeys(path for work in works for path in work.files),
            commands=[command for work in works for command in work.commands],
            failures=[failure for work in works for failure in work.failures],
            deleted=dict.fromkeys(path for work in works for path in work.deleted),
            more_files=sum(work.more_files for work in works),
            more_commands=sum(work.more_commands for work in works),
            more_failures=sum(work.more_failures for work in works),
        ),
    )
    result.MergeFrom(whole)
    return result


def closing_account(
    info: TurnInfo,
    failure: Failure | None,
    steps: Sequence[StepOutcome],
    delegations: Sequence[Dispatch] = (),
) -> TurnResult:
    result = account(info, [*(step.dispatch for step in steps), *delegations])
    text = "\n\n".join(step.text for step in steps if step.text)
    warm = bool(steps) and steps[0].warm
    # Always set `usage`: clients take its absence to mean that the router could not close the turn.
    result.MergeFrom(TurnResult(failure=failure, text=text, warm=warm, usage=Usage()))
    if failure and info.harness == OWN_HARNESS:  # For a CLI, the bridge has done this.
        result.failure.message = in_words(failure.message)
    if failure and (step := NEXT_STEPS.get(failure.code)):
        result.failure.message = f"{result.failure.message.rstrip('.')}. {step}"
    return result
