"""Runs in gdb: repeats a recorded run as plan.json says, and writes what it saw to seen.json."""

import json
import re

import gdb


def register(name):
    return int(gdb.newest_frame().read_register(name))


def run_to(address, hits):
    """Goes on until the instruction at `address` is about to run for the `hits`-th time."""
    point = gdb.Breakpoint(f"*{address:#x}", internal=True)
    point.silent = True
    instruction = gdb.selected_inferior().architecture().disassemble(address)[0]["asm"]
    if re.match(r"rep\w* (cmps|lods|movs|scas|stos)", instruction):
        # Each repetition would count as a hit.
        for _ in range(hits):
            while register("rip") == address:
                gdb.execute("stepi", to_string=True)
            gdb.execute("continue")
    else:
        point.ignore_count = hits - 1
        gdb.execute("continue")
    point.delete()


def backtrace():
    """The physical frames, outermost first."""
    frames = []
    frame = gdb.newest_frame()
    is_in_call = False
    while frame:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            is_trampoline = frame.type() == gdb.SIGTRAMP_FRAME
            # After a call that never returns comes another function.
            address = max(frame.pc() - (is_in_call and not is_trampoline), 0)
            frames.append({"address": address, "is_trampoline": is_trampoline})
            is_in_call = not is_trampoline
        frame = frame.older()
    return frames[::-1]


def describe(address):
    """What the symbol table and DWARF say about an address."""
    said = gdb.execute(f"info symbol {address:#x}", to_string=True)
    symbol = re.match(r"(\S+)(?: \+ (\d+))? in section", said)
    block = gdb.current_progspace().block_for_pc(address)
    function = None
    while block:
        # The inner ones are inlined.
        function = block if block.function else function
        block = block.superblock
    return {
        "address": address,
        "symbol": symbol and symbol[1],
        "symbol_start": symbol and address - int(symbol[2] or 0),
        "dwarf_start": function and function.start,
        "dwarf_name": function and function.function.linkage_name,
    }


def mappings():
    with open(f"/proc/{gdb.selected_inferior().pid}/maps") as lines:
        rows = [line.split(maxsplit=5) for line in lines]
    return [
        {"start": int(row[0].split("-")[0], 16), "path": row[5].strip()}
        for row in rows
        if len(row) == 6 and int(row[2], 16) == 0
    ]


def main():
    with open("plan.json") as file:
        plan = json.load(file)
    for command in [
        "set startup-with-shell off",
        "set disable-randomization on",
        "unset environment",
        "set backtrace past-main on",
        "set backtrace past-entry on",
        "set print demangle off",
        "set print asm-demangle off",
        "handle all nostop noprint pass",
        "starti",
    ]:
        gdb.execute(command, to_string=True)

    stops = []
    for stop in plan["stops"]:
        run_to(stop["ip"], stop["hits"])
        ip, sp = register("rip"), register("rsp")
        stops.append({"step": stop["step"], "ip": ip, "sp": sp, "frames": backtrace()})
    addresses = {frame["address"] for stop in stops for frame in stop["frames"]}
    places = [describe(address) for address in addresses.union(plan["describe"])]
    with open("seen.json", "w") as file:
        json.dump({"stops": stops, "places": places, "files": mappings()}, file)
    gdb.execute("kill")


main()
