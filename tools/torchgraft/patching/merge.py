from dataclasses import dataclass
@dataclass
class Merged:
    content: bytes
    conflicts: list[str]
def merge_file(path: str, base: bytes, edited: bytes, target: bytes) -> Merged:
    raise NotImplementedError
