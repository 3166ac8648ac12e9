"""The `emb` commands for GDB and LLDB.

This file knows nothing of the kernel. It runs `embdbg`, answers its requests
for memory and registers, and prints what it says.
"""

from __future__ import annotations

import json
import shlex
import subprocess
from typing import Any, Callable, Iterable, Optional

# `embdbg script` and `embdbg setup` fill in these two lines.
EMBDBG: str = "embdbg"
COMMANDS: dict[str, dict[str, Any]] = {}

Reader = Callable[[int, int], Optional[bytes]]
RegisterReader = Callable[[str], Optional[int]]


class Failure(Exception):
    """A message for the user."""


def run(elf: str, words: Iterable[str], read: Reader, register: RegisterReader) -> str:
    """Runs one command against the debugger's target and returns its output."""
    try:
        child = subprocess.Popen(
            [EMBDBG, "shim", elf, "--", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        raise Failure(f"cannot run {EMBDBG}: {error}; run `embdbg setup` again") from None
    with child:
        try:
            for line in child.stdout:
                ((request, argument),) = json.loads(line).items()
                if request == "output":
                    return argument
                if request == "error":
                    raise Failure(argument)
                if request == "read":
                    data = read(*argument)
                    reply = None if data is None else data.hex()
                else:
                    reply = {name: register(name) for name in argument}
                child.stdin.write(json.dumps(reply).encode() + b"\n")
                child.stdin.flush()
        finally:
            child.kill()
    raise Failure(f"{EMBDBG} ended without an answer; run `embdbg setup` again")


def install_in_gdb(gdb: Any) -> None:
    def read(address: int, length: int) -> Optional[bytes]:
        try:
            return bytes(gdb.selected_inferior().read_memory(address, length))
        except gdb.MemoryError:
            return None

    def register(name: str) -> Optional[int]:
        # Servers disagree about the case of the status register's name.
        for spelling in (name, name.replace("psr", "PSR"), name.upper()):
            try:
                return int(gdb.newest_frame().read_register(spelling)) & 0xFFFFFFFF
            except (ValueError, gdb.error):
                continue
        return None

    class Prefix(gdb.Command):
        """Show what the emb kernel is doing."""

        def __init__(self) -> None:
            super().__init__("emb", gdb.COMMAND_STATUS, gdb.COMPLETE_NONE, prefix=True)

        def invoke(self, arguments: str, from_tty: bool) -> None:
            if arguments:
                raise gdb.GdbError(f"there is no `emb {arguments}`; try `help emb`")
            gdb.execute("help emb")

    class Listing(gdb.Command):
        def __init__(self, name: str) -> None:
            self.name = name
            self.__doc__ = COMMANDS[name]["help"]
            super().__init__(f"emb {name}", gdb.COMMAND_STATUS)

        def complete(self, text: str, word: Optional[str]) -> list[str]:
            # GDB counts a dash as a word break, so it wants only what follows the dashes.
            typed = text.rpartition(" ")[2]
            kept = len(typed) - len(word or "")
            options = COMMANDS[self.name]["options"]
            return [option[kept:] for option in options if option.startswith(typed)]

        def invoke(self, arguments: str, from_tty: bool) -> None:
            self.dont_repeat()
            elf = gdb.current_progspace().filename
            if elf is None:
                raise gdb.GdbError("no firmware is loaded; use `file FIRMWARE.elf`")
            if gdb.selected_thread() is None:
                raise gdb.GdbError("no target is connected; use `target extended-remote HOST:PORT`")
            try:
                gdb.write(run(elf, [self.name, *gdb.string_to_argv(arguments)], read, register))
            except (Failure, gdb.error) as failure:
                raise gdb.GdbError(str(failure)) from None

    Prefix()
    for name in COMMANDS:
        Listing(name)


class LldbListing:
    """LLDB finds a command by its class, so each listing gets a subclass that sets `name`."""

    name: str

    def __init__(self, debugger: Any, session: Any) -> None:
        pass

    def get_short_help(self) -> str:
        return COMMANDS[self.name]["help"].splitlines()[0]

    def get_long_help(self) -> str:
        return COMMANDS[self.name]["help"].partition("\n")[2]

    def __call__(self, debugger: Any, arguments: str, context: Any, result: Any) -> None:
        import lldb

        target = debugger.GetSelectedTarget()
        process = target.GetProcess()

        def read(address: int, length: int) -> Optional[bytes]:
            data = process.ReadMemory(address, length, lldb.SBError())
            return data if data is not None and len(data) == length else None

        def register(name: str) -> Optional[int]:
            value = process.GetSelectedThread().GetFrameAtIndex(0).FindRegister(name)
            error = lldb.SBError()
            number = value.GetValueAsUnsigned(error)
            return number if error.Success() else None

        try:
            if not target.IsValid():
                raise Failure("no firmware is loaded; use `target create FIRMWARE.elf`")
            if not process.IsValid():
                raise Failure("no target is connected; use `gdb-remote HOST:PORT`")
            if process.GetState() == lldb.eStateRunning:
                raise Failure("the target is running; use `process interrupt`")
            words = [self.name, *shlex.split(arguments)]
            result.AppendMessage(run(target.GetExecutable().fullpath, words, read, register).rstrip())
        except (Failure, ValueError) as failure:
            result.SetError(str(failure))


def __lldb_init_module(debugger: Any, session: Any) -> None:
    debugger.HandleCommand('command container add -h "Show what the emb kernel is doing." -o emb')
    for name in COMMANDS:
        globals()[f"Lldb_{name}"] = type(name, (LldbListing,), {"name": name})
        debugger.HandleCommand(f"command script add -o -c {__name__}.Lldb_{name} emb {name}")


try:
    import gdb
except ImportError:
    pass
else:
    install_in_gdb(gdb)
