"""What a real shell, with an installation's completion, offers at the end of a line."""

import os
import pty
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

SECONDS = 30
END = "<end>"

# Each makes Tab print the offers, one to a line, and then END. The shell itself cuts the line up.
BASH = r"""
PS1=; source "$SHARE/bash-completion/completions/verbatim"
show() { _verbatim "$@"; printf '\noffer:%s' "${COMPREPLY[@]}"; printf '\n<%s>' end; COMPREPLY=(); }
complete -F show verbatim; printf '<%s>' end
"""
ZSH = r"""
PS1=; fpath=($SHARE/zsh/site-functions $fpath); autoload compinit; compinit -u -D
compadd() {
  local -a found
  if (( ${@[(I)-[ODA]]} )); then builtin compadd "$@"; return; fi
  builtin compadd -O found "$@"; (( $#found )) && printf '\noffer:%s' $found; builtin compadd "$@"
}
show() { _main_complete; compstate[insert]=; compstate[list]=; printf '\n<%s>' end }
zle -C show complete-word show; bindkey -e; bindkey '^I' show; printf '<%s>' end
"""


def _read_to_end(terminal: int) -> str:
    text, deadline = "", time.monotonic() + SECONDS
    while END not in text:
        if not select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]:
            raise TimeoutError(f"the shell did not finish. It printed:\n{text}")
        text += os.read(terminal, 65536).decode(errors="replace")
    return text


def _environment(share: Path, folder: Path) -> dict[str, str]:
    return {"PATH": "/usr/bin:/bin", "HOME": str(folder), "TERM": "dumb", "SHARE": str(share)}


@contextmanager
def _on_terminal(command: list[str], environment: dict[str, str]) -> Iterator[int]:
    pid, terminal = pty.fork()
    if pid == 0:
        try:
            os.chdir(environment["HOME"])
            os.execvpe(command[0], command, environment)
        finally:
            os._exit(127)
    try:
        yield terminal
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(terminal)


def _type(
    command: list[str], setup: str, lines: Sequence[str], environment: dict[str, str]
) -> list[set[str]]:
    offers = []
    with _on_terminal(command, environment | {"SETUP": setup}) as terminal:
        os.write(terminal, b'eval "$SETUP"\n')
        _read_to_end(terminal)
        for line in lines:
            os.write(terminal, f"\x15{line}\t".encode())
            printed = _read_to_end(terminal).splitlines()
            offers.append({each[6:] for each in printed if each.startswith("offer:")} - {""})
    return offers


def bash(lines: Sequence[str], share: Path, folder: Path, first: str = "") -> list[set[str]]:
    command = ["bash", "--norc", "--noprofile", "-i"]
    return _type(command, first + BASH, lines, _environment(share, folder))


def zsh(lines: Sequence[str], share: Path, folder: Path) -> list[set[str]]:
    return _type(["zsh", "-f", "-i"], ZSH, lines, _environment(share, folder))


def fish(lines: Sequence[str], share: Path, folder: Path) -> list[set[str]]:
    script = f"""
        set -p fish_complete_path $SHARE/fish/vendor_completions.d
        function verbatim; end
        for line in $argv; complete --do-complete $line; echo '{END}'; end"""
    output = subprocess.check_output(
        ["fish", "--no-config", "-c", script, *lines],
        env=_environment(share, folder),
        cwd=folder,
        text=True,
        timeout=SECONDS,
    )
    # It offers whole words, and the others only what follows an "=".
    return [
        {offer.partition("\t")[0].rpartition("=")[2] for offer in part.splitlines()}
        for part in output.split(f"{END}\n")[:-1]
    ]
