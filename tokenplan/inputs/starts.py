"""The profile that a search starts from."""

from pathlib import Path

from tokenplan.loadgen.results.folder import RunFolder
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile, load_profile


def starting_profile(path: Path, candidate: str | None = None) -> Profile:
    """Reads a profile, or the one that a run folder holds: the candidate's latest, or else its only one."""
    if not path.is_dir():
        return load_profile(path)
    folder = RunFolder(path)
    folder.check_format()
    held = []
    for measurement in folder.measurements():
        facts = measurement.facts()
        if facts and (measurement.path / "profile.yaml").is_file():
            held.append((facts, measurement.path / "profile.yaml"))
    of_the_candidate = sorted((facts.started, file) for facts, file in held if facts.candidate == candidate)
    if of_the_candidate:
        return load_profile(of_the_candidate[-1][1])
    if len(held) == 1:
        return load_profile(held[0][1])
    if held:
        raise InputError(f"{path} holds several profiles; name one: {', '.join(str(file) for _, file in held)}")
    raise InputError(f"{path} holds no profile; make one with `tokenplan fit {path} -o profile.yaml`, and name that")
