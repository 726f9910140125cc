## Every bash script reads this. Lmod's own file for that starts a program each time.
module() { eval "$("${LMOD}"/libexec/lmod bash "$@")"; }
ml() { eval "$("${LMOD}"/libexec/ml_cmd "$@")"; }
