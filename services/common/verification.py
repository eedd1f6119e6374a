"""The one word for a state of verification, for users, programs and harnesses alike."""

from ally_protos.v1.turn_pb2 import Verification


def verification_word(state: Verification.ValueType) -> str:
    return Verification.Name(state).removeprefix("VERIFICATION_").replace("_", " ").lower()
