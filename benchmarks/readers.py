"""How fast the formats of cabling are read, on one core: python -m benchmarks.readers."""

import tempfile
import time
from pathlib import Path

from fabriclens.service.files.inspect import inspect_files
from fabriclens.service.files.read import FileHints

LINKS, PER_LEAF = 13_000, 32


def cables():
    for number in range(LINKS):
        yield f"gpu{number // 8}", f"mlx5_{number % 8}", f"leaf{number // PER_LEAF}", number % PER_LEAF + 1


def ibnetdiscover():
    leaves, adapters = {}, []
    for number, (host, nic, leaf, port) in enumerate(cables()):
        own, switch = f"{2**60 + 2 * number:016x}", f"{2**61 + number // PER_LEAF:016x}"
        lines = leaves.setdefault(leaf, [f'Switch\t65 "S-{switch}"\t# "{leaf}" enhanced port 0 lid 1 lmc 0'])
        lines.append(f'[{port}]\t"H-{own}"[1]({own})\t# "{host} {nic}" lid 2 4xNDR')
        adapters += [
            f"\nvendid=0x2c9\ndevid=0x1021\nsysimgguid=0x{own}\ncaguid=0x{own}",
            f'Ca\t1 "H-{own}"\t# "{host} {nic}"',
            f'[1]({own})\t"S-{switch}"[{port}]\t# lid 2 lmc 0 "{leaf}" lid 1 4xNDR',
        ]
    return "\n".join([*(line for lines in leaves.values() for line in lines), *adapters])


def main():
    files = {
        "ibnetdiscover": ibnetdiscover(),
        "cable list": "device,port,peer_device,peer_port\n"
        + "".join("{},{},{},{}\n".format(*c) for c in cables()),
        "PTM": "graph G {\n" + "".join('"{}":"{}" -- "{}":"{}"\n'.format(*c) for c in cables()) + "}",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
            began = time.perf_counter()
            links = len(inspect_files([Path(folder, name)], FileHints())["records"]["links"])
            print(f"{name}: {links:,} links in {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
