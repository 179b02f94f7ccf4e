"""What cells may import under `--sandbox restricted`."""

from __future__ import annotations

from agent_repl.kernel.policy import Refused

_WHOLE = """
    __future__ abc array asyncio base64 binascii bisect bz2 calendar cmath codecs collections
    collections.abc colorsys concurrent concurrent.futures configparser contextlib contextvars copy
    csv dataclasses datetime decimal difflib email email.message email.parser email.policy
    email.utils enum errno fnmatch fractions functools getopt glob graphlib gzip hashlib heapq hmac
    html html.entities html.parser http http.client http.cookiejar http.cookies io ipaddress
    itertools json keyword logging lzma math math.integer mimetypes
    numbers operator os.path pathlib posixpath
    pprint queue random re reprlib secrets shlex shutil stat statistics string struct tempfile
    textwrap threading time tomllib typing unicodedata urllib urllib.error urllib.parse
    urllib.request uuid warnings weakref xml xml.etree xml.etree.ElementTree zipfile zlib zoneinfo
    httpx requests requests.adapters requests.auth requests.exceptions
"""
WHOLE = frozenset(_WHOLE.split())

_ONLY = {
    "os": """
        DirEntry PathLike access chmod cpu_count curdir devnull environ fsdecode fsencode fspath
        getcwd getenv getpid linesep listdir makedirs mkdir name pardir path pathsep remove rename
        replace rmdir scandir sep stat unlink urandom utime walk
    """,
    "sys": """
        argv byteorder exit float_info getrecursionlimit getsizeof maxsize platform
        set_int_max_str_digits setrecursionlimit stderr stdout version version_info
    """,
    "bs4": "BeautifulSoup",  # these two are for the shipped skill fetch_page
    "markdownify": "MarkdownConverter",
    "socket": "gaierror timeout",
    "ssl": "SSLCertVerificationError SSLError create_default_context",
    "traceback": "format_exc format_exception format_exception_only print_exc print_exception",
    "types": "MappingProxyType NoneType SimpleNamespace",
}
ONLY = {module: frozenset(names.split()) for module, names in _ONLY.items()}

# These look up attributes or evaluate code that is given as text, where no guard sees it.
WITHHELD = frozenset(
    [
        "concurrent.futures.ProcessPoolExecutor",
        "dataclasses.make_dataclass",
        "operator.attrgetter",
        "operator.methodcaller",
        "string.Formatter",
        "typing.ForwardRef",
        "typing.get_type_hints",
    ]
)
_DEFINED_FOR = {
    "blake2": "hashlib",
    "elementtree": "xml",
    "genericpath": "posixpath",
    "os.path": "posixpath",
    "posix": "os",
    "urllib3": "requests",
}


def check_module(module: str) -> None:
    if module not in WHOLE and module not in ONLY:
        raise Refused(
            f"The restricted sandbox does not offer the module {module}. It offers the standard "
            "library's modules for text, data, files and HTTP, and no other programs."
        )


def check_member(module: str, name: str) -> None:
    check_module(module)
    if name in ("__name__", "__doc__", "__version__"):
        return
    if name[0] == "_" or f"{module}.{name}" in WITHHELD or name not in ONLY.get(module, (name,)):
        raise Refused(f"The restricted sandbox does not offer {module}.{name}.")


def check_restored(module: str, name: str) -> None:
    """What a skill holds is recorded by where it is defined, often in a private module."""
    package = _DEFINED_FOR.get(module, module).partition(".")[0].lstrip("_")
    package = _DEFINED_FOR.get(package, package)
    if package in ONLY or f"{package}.{name}" in WITHHELD:
        check_member(package, name)
    else:
        check_module(package)
