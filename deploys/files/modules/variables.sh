## Only a login shell has read Lmod's own profile.
case :${MODULEPATH-}: in
  *:"${MODULES}":*) ;;
  *) echo "export MODULEPATH=${MODULES}:${MODULEPATH:-/etc/lmod/modules}";;
esac
[ -n "${MODULESHOME-}" ] || printf 'export %s\n' MODULESHOME="${LMOD}" LMOD_CMD="${LMOD}"/libexec/lmod
case ${BASH_ENV-} in ""|"${LMOD}"/init/bash) echo export BASH_ENV="${FUNCTIONS}";; esac
## Slurm passes over this line.
echo command -v module '>/dev/null ||' . "${FUNCTIONS}"
