# Bash completion. Commands and options come from the program's own help.
_brazen() {
    local program=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} words
    if ((COMP_CWORD == 1)); then
        words="$("$program" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p') --help --version"
    elif [[ $current == -* ]]; then
        words=$("$program" "$command" --help 2> /dev/null | sed -n 's/^  \(-[-[:alnum:]]\+=\?\).*/\1/p')
    else
        case $previous in
        --precision | --io-type) words="fp32 fp16 bf16" ;;
        --device) words="auto cpu cuda" ;;
        --target) words="cpu sm_75 sm_80 sm_86 sm_87 sm_89 sm_90 sm_100 sm_120" ;;
        cache) words=clear ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    if [[ ${COMPREPLY[0]} == *= ]]; then compopt -o nospace; fi
}
complete -o default -F _brazen brazen
