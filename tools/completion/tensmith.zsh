#compdef tensmith
# Completion for zsh, after compinit: source <(tensmith completion zsh)
_tensmith() {
  local -a lines
  lines=("${(@f)$(${~words[1]} __complete "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null)}")
  case $lines[1] in
    files) compset -P '*='; _files ;;
    folders) compset -P '*='; _files -/ ;;
    words)
      compadd -S '' -- ${(M)lines[3,-1]:#*=}
      compadd -- ${lines[3,-1]:#*=}
      ;;
  esac
}
if [[ $funcstack[1] == _tensmith ]]; then _tensmith; else compdef _tensmith tensmith; fi
