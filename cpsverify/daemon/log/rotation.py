"""The names of a decision log's full files, and the deletion of old ones.

Neither a name nor the content of a decision log shows who made a file: decisions.202701.jsonl may be an
operator's copy. So the first records of each file state the name that rotation will give it, and only a file
that has that very name is ever deleted.
"""

import re
from itertools import islice
from pathlib import Path

from cpsverify.daemon.log.records import HEADER_COPIES, MAX_RECORD_BYTES, decode_record
from cpsverify.model.errors import SourceLocation
from cpsverify.util.outputs import OutputKind, is_output, remove_output

_FIRST_DATE_LIKE_NUMBER = 100_000


def read_rotated_name(path: Path) -> str | None:
    """Return the name that the first records of the decision log at path reserve for it, if any."""
    try:
        if not is_output(path, OutputKind.DECISION_LOG):
            return None
        with path.open("rb") as file:
            for line in islice(iter(lambda: file.readline(MAX_RECORD_BYTES), b""), HEADER_COPIES):
                if decoded := decode_record(line, SourceLocation(str(path))):
                    return decoded[0].rotates_to
    except OSError, ValueError:
        pass
    return None


def list_rotated_files(path: Path) -> dict[int, Path]:
    """Return the files that rotation made of the log at path, by number. The highest is the newest."""
    return {number: file for number, file in _list_numbered_files(path).items() if _is_rotated(file)}


def choose_rotated_name(path: Path) -> str:
    """Return an unused name that follows those of the full files, whichever release rotated them."""
    files = _list_numbered_files(path)
    numbers = (number for number, file in files.items() if number < _FIRST_DATE_LIKE_NUMBER or _is_rotated(file))
    number = max(numbers, default=0) + 1
    while number in files:
        number += 1
    return f"{path.stem}.{number:06}{path.suffix}"


def is_free_rotated_name(path: Path, name: str) -> bool:
    return bool(_match_name(path, name)) and not path.with_name(name).exists(follow_symlinks=False)


def delete_old_files(path: Path, keep_count: int) -> None:
    for _, file in sorted(list_rotated_files(path).items(), reverse=True)[keep_count:]:
        remove_output(file, OutputKind.DECISION_LOG)


def _is_rotated(file: Path) -> bool:
    return not file.is_symlink() and read_rotated_name(file) == file.name


def _match_name(path: Path, name: str) -> re.Match[str] | None:
    return re.fullmatch(rf"{re.escape(path.stem)}\.([0-9]{{6}}|[1-9][0-9]{{6,}}){re.escape(path.suffix)}", name)


def _list_numbered_files(path: Path) -> dict[int, Path]:
    return {int(match[1]): file for file in path.parent.iterdir() if (match := _match_name(path, file.name))}
