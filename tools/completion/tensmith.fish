# Completion for fish: tensmith completion fish | source
function __tensmith_ask
    set -l program (commandline -opc)[1]
    eval (string escape -- $program | string replace -r '^\\\\~' '~') \
        __complete (string escape -- (commandline -cp | string join ' ')) 2>/dev/null
end
function __tensmith_words
    __tensmith_ask | tail -n +3
end
function __tensmith_wants_path
    contains -- (__tensmith_ask)[1] files folders
end
complete -c tensmith -e
complete -c tensmith --no-files -a '(__tensmith_words)'
complete -c tensmith --force-files -n __tensmith_wants_path
