# shellcheck shell=bash
# Commands, flags and models come from the program itself, so they are never out of date.
_taruca() {
    local word=${COMP_WORDS[COMP_CWORD]} choice
    COMPREPLY=()
    # Not compgen -W, which would expand whatever a model's name holds.
    while IFS= read -r choice; do
        if [[ $choice == "$word"* ]]; then COMPREPLY+=("$choice"); fi
    done < <(
        if ((COMP_CWORD == 1)); then
            "$1" --help | awk '/^  [a-z]/ { print $1 }'
        elif [[ $word == -* ]]; then
            "$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk '/^  -/ { gsub(",", "\n", $1); print $1 }'
        elif ((COMP_CWORD == 2)); then
            "$1" list 2>/dev/null | awk '!/ quantized copy$/ { print $1 }'
            compgen -f -- "$word"
        fi
    )
    if ((COMP_CWORD == 2)); then compopt -o filenames; fi
}
complete -o default -F _taruca taruca
