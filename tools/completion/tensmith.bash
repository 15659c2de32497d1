# Completion for bash: source <(tensmith completion bash)
_tensmith() {
  local lines word
  mapfile -t lines < <("${1/#\~/$HOME}" __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  COMPREPLY=()
  case ${lines[0]-} in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    words)
      # bash replaces only $2, the part of the word that follows its last = or :.
      local kept=${lines[1]%"$2"}
      for word in "${lines[@]:2}"; do
        [[ $word == *= ]] && compopt -o nospace
        printf -v word %q "${word#"$kept"}"
        COMPREPLY+=("${word//\\,/,}")
      done
      ;;
  esac
}
complete -F _tensmith tensmith
