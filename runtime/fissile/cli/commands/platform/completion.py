"""`fissile completion`. The scripts only ask this command, so they never go out of date."""

from fissile.base.errors import UserError
from fissile.cli import groups
from fissile.cli.framework import dispatch, values
from fissile.cli.framework.command import GLOBAL_FLAGS, Argument, Commands, Invocation
from fissile.cli.framework.grammar import first_word

commands = Commands()

# Where nothing is offered, each shell falls back to file names.
_SCRIPTS = {
    "bash": """\
_fissile() { COMPREPLY=($("$1" completion words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)); }
complete -o default -F _fissile fissile""",
    "zsh": """\
_fissile() {
  local found=$("${words[1]}" completion words -- "${(@)words[2,CURRENT]}" 2>/dev/null)
  if [[ -n $found ]]; then compadd -- ${(f)found}; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }
compdef _fissile fissile""",
    "fish": """\
function __fissile_offers
  set -l last (commandline -ct)
  set -g __fissile_found (fissile completion words -- (commandline -opc)[2..] "$last")
  set -q __fissile_found[1]
end
complete -c fissile -n __fissile_offers -f -a '$__fissile_found'""",
}


def _add_script(shell: str, loading: str) -> None:
    @commands.add(shell, f"Print the script for {shell}.", example=loading)
    def script(_: Invocation) -> None:
        print(_SCRIPTS[shell])


_add_script("bash", 'eval "$(fissile completion bash)"')
_add_script("zsh", 'eval "$(fissile completion zsh)"')
_add_script("fish", "fissile completion fish | source")


@commands.add(
    "words", "Print what the last word may become.", Argument("typed", "The line so far", default="", repeat=True)
)
def words(call: Invocation) -> None:
    *typed, last = call["typed"]
    # bash gives `--flag=value` as three words, and the others as one.
    before, last, kept = [word for word in typed if word != "="], last.removeprefix("="), ""
    if last.startswith("--") and "=" in last:
        flag, _, last = last.partition("=")
        before, kept = [*before, flag], f"{flag}="
    try:
        offered = _candidates(before, last)
    except UserError:
        offered = []
    print("".join(f"{kept}{word}\n" for word in offered if word.startswith(last)), end="")


def _candidates(before: list[str], last: str) -> list[str]:
    if before and any(before[-1] in flag.spellings and flag.read is not values.switch for flag in GLOBAL_FLAGS):
        return []
    group, rest = first_word(before, "")
    if group is None:
        return list(groups.modules())
    found = dispatch.load(group)
    command = found.by_name.get("")
    while command is None:
        verb, rest = first_word(rest, "")
        if verb is None:
            return list(dict.fromkeys(name.partition(" ")[0] for name in found.by_name))
        command, found = found.by_name.get(verb), found.under(verb)
    if (flag := command.by_spelling.get(before[-1])) and flag.read is not values.switch:
        return list(getattr(flag.read, "allowed", ()))
    if last.startswith("-") or not any(isinstance(flag, Argument) for flag in command.own_flags):
        return [spelling for spelling, flag in command.by_spelling.items() if flag.help and spelling.startswith("--")]
    return []
