"""An MkDocs hook that adds the README, the examples and the API reference to the site."""

import contextlib
import importlib
import inspect
import pathlib
import re
import textwrap

from mkdocs.structure.files import File

ROOT = pathlib.Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
MODULES = """
    . backends backends.cuda computational_graph dataset dataset.tabular datasets distributed
    distributed.extensions distributed.functions distributed.iterators distributed.links
    distributions function_hooks functions gradient_check initializers iterators link_hooks links
    onnx optimizer_hooks optimizers serializers testing training training.extensions
    training.extensions.snapshot_writers training.triggers training.updaters utils utils.conv
    utils.conv_nd utils.type_check
"""
PUBLIC_MODULES = [f"chainer_lite.{path}".rstrip(".") for path in MODULES.split()]


def public_members(module):
    """The functions and classes that it exports, by name."""
    own = [k for k, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    names = [*getattr(module, "__all__", own), *["compile"] * (module.__name__ == "chainer_lite")]
    members = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {k: x for k, x in members.items() if callable(x) and not k.startswith("_")}


def call_text(name, function):
    """The signature without annotations, in lines that fit the page."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(inspect.Signature(parameters))
    text = re.sub(r"<(?:function|class) '?(?:\w+\.)*(\w+)[^>]*>", r"\1", text)
    text = re.sub(r"<[\w.]+ object at \w+>", "...", text)
    return textwrap.fill(text, 76, subsequent_indent="    ", break_long_words=False)


def entry(level, name, member):
    call = ""
    with contextlib.suppress(TypeError, ValueError):  # a property or an exception has no signature
        call = f"```python\n{call_text(name, member)}\n```\n\n"
    return f"{'#' * level} `{name}`\n\n{call}{inspect.getdoc(member) or ''}\n"


def class_entries(kind, exported):
    """Its methods and properties, with those that it inherits from classes that have no entry."""
    names = []
    for base in kind.__mro__:
        if base is not kind and (
            base in exported or not base.__module__.startswith("chainer_lite")
        ):
            break
        names += [name for name in vars(base) if not name.startswith("_")]
    for name in sorted(set(names)):
        member = getattr(kind, name, None)
        if inspect.isroutine(member) or (isinstance(member, property) and member.__doc__):
            yield entry(3, name, member)


def reference_pages():
    modules = {path: importlib.import_module(path) for path in PUBLIC_MODULES}
    members = {path: public_members(module) for path, module in modules.items()}
    exported = {member for some in members.values() for member in some.values()}
    for path, module in modules.items():
        parts = [f"# {path}\n\n{inspect.getdoc(module)}\n"]
        for name, member in members[path].items():
            parts.append(entry(2, name, member))
            parts += class_entries(member, exported) if inspect.isclass(member) else ()
        yield f"api/{path}.md", "\n".join(parts)


def on_config(config):
    titles = {path.removeprefix("chainer_lite."): path for path in PUBLIC_MODULES}
    config.nav += [
        {"Examples": [f"examples/{path.stem}.md" for path in EXAMPLES]},
        {"API reference": [{title: f"api/{path}.md"} for title, path in titles.items()]},
    ]


def on_files(files, config):
    pages = {
        "index.md": (ROOT / "README.md").read_text(),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text(),
        "LICENSE.md": (ROOT / "LICENSE").read_text(),
    }
    for path in EXAMPLES:
        pages[f"examples/{path.stem}.md"] = f"# {path.name}\n\n```python\n{path.read_text()}```"
    pages |= dict(reference_pages())
    for place, content in pages.items():
        files.append(File.generated(config, place, content=content))


def on_page_markdown(markdown, **_):
    """Links are written for a checkout, where the README and the examples lie outside `docs`."""
    markdown = re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)
    markdown = markdown.replace("](examples)", f"](examples/{EXAMPLES[0].stem}.md)")
    return markdown.replace("](docs/", "](").replace("](LICENSE)", "](LICENSE.md)")
