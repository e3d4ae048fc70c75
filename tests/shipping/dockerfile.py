"""Follows a Dockerfile with no Docker engine, with a fresh system of its suite for each image."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tests.shipping.system import System

FROM_DEBIAN = re.compile(r"FROM debian:([a-z]+)(?:-slim)?(?: AS (\w+))?")


@dataclass
class Image:
    system: System
    user: int = 0
    folder: str = "/"
    entry: list[str] = field(default_factory=list)
    default: list[str] = field(default_factory=list)

    def run(self, *command: str) -> str:
        line = [*self.entry, *(command or self.default)]
        return self.system.run(*line, user=self.user, folder=self.folder)


def _copy(image: Image, text: str, context: Path, stages: dict[str, Image]) -> None:
    match text.split():
        case [stage, source, target] if stage.startswith("--from="):
            origin = stages[stage.removeprefix("--from=")].system.path(source)
        case [source, target]:
            origin = context / source
        case _:
            raise ValueError(f"COPY {text} is not a form that can be followed here")
    destination = image.system.path(str(Path(image.folder, target)))
    shutil.copytree(origin, destination, symlinks=True, dirs_exist_ok=True)


def build(context: Path, work: Path) -> Image:
    lines = (context / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    stages: dict[str, Image] = {}
    for instruction, text in (line.split(" ", 1) for line in lines if line and line[0] != "#"):
        if base := FROM_DEBIAN.fullmatch(f"{instruction} {text}"):
            image = Image(System.make(work / f"stage-{len(stages)}", base[1]))
            stages[base[2] or str(len(stages))] = image
        elif instruction == "WORKDIR":
            image.folder = text
            image.system.path(text).mkdir(parents=True, exist_ok=True)
        elif instruction == "COPY":
            _copy(image, text, context, stages)
        elif instruction == "RUN":
            image.system.run("sh", "-c", text, user=image.user, folder=image.folder)
        elif instruction == "USER":
            image.user = int(text.partition(":")[0])
        elif instruction == "ENTRYPOINT":
            image.entry = json.loads(text)
        elif instruction == "CMD":
            image.default = json.loads(text)
        else:
            raise ValueError(f"{instruction} {text} cannot be followed here")
    return image
