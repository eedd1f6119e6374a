"""`ally run`."""

import os
from contextlib import AsyncExitStack

from ally_protos.v1.turn_pb2 import STATUS_COMPLETED, VERIFICATION_VERIFIED

from .. import inputs
from ..command import Terminal
from ..dialogue import Dialogue
from ..options import Choices


async def run(terminal: Terminal, choices: Choices, prompt: str, image_files: list[str]) -> int:
    async with AsyncExitStack() as processes:
        dialogue = Dialogue(terminal, processes)
        with dialogue.turn() as turn:
            images = [inputs.image(name) for name in image_files]
            data = await inputs.read_all(inputs.stdin()) if prompt == "-" else os.fsencode(prompt)
            text = inputs.prompt_text(inputs.decode(data))
            await dialogue.open(choices)
            await dialogue.send(turn, text, images)
        if dialogue.has_turns and not terminal.as_json:
            terminal.view.note(f"Continue: ally chat --session {dialogue.state.session}")
    result = dialogue.last_result
    is_unverified = (
        choices.check or result.checked
    ) and result.verification != VERIFICATION_VERIFIED
    is_good = result.status == STATUS_COMPLETED and not is_unverified
    return 0 if is_good else terminal.interrupts.exit_code or 1
