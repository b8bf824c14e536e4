"""The imports between a crate's modules, read from its source."""

import re

PATH = r"\b(?:crate|super)(?:::\w+)+"


def expand(tree):
    """`a::{b, c::{d}}` becomes `a::b` and `a::c::d`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = (group[1] + member.strip() for member in group[2].split(",") if member.strip())
        tree = tree.replace(group[0], ",".join(members))
    return [tuple(path.split(" as ")[0].split("::")) for path in tree.split(",")]


def read_crate(source):
    """Each module's code, without comments and unit tests, by its path in the crate."""
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if parts[-1] != "tests":
            code = re.sub(r"(?m)^\s*//.*|pub\(in [\w:]+\)", "", file.read_text())
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            modules[module] = code.split("#[cfg(test)]\nmod tests {")[0]
    return modules


def imports(modules):
    """Pairs of a module and another that it names. A re-exported name counts for its source."""

    def uses(module):
        return [
            path for tree in re.findall(r"\buse ([^;]+);", modules[module]) for path in expand(tree)
        ]

    def resolve(module, path):
        for name in path:
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in modules:
                module = (*module, name)
            else:
                source = next(
                    (each for each in uses(module) if each[-1] == name and each != path), None
                )
                return resolve(module, source) if source else module
        return module

    for module, code in modules.items():
        for path in uses(module) + [tuple(each.split("::")) for each in re.findall(PATH, code)]:
            yield module, resolve(module, path)


def sibling_imports(modules):
    """For each module, the siblings that it or any module within it imports."""
    graph = {}
    for importer, imported in imports(modules):
        for depth, (one, other) in enumerate(zip(importer, imported, strict=False), 1):
            if one != other:
                graph.setdefault(importer[:depth], set()).add(imported[:depth])
                break
    return graph
