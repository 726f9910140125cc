## Slurm loads only a plugin that names its own version. Programs that are running keep the file that they have.
version=$(dpkg-query --show --showformat='${Version}' slurm-client) && minor=${version#*.} && minor=${minor%%.*} &&
  cc -shared -fPIC -nostdlib -DSLURM_MAJOR="${version%%.*}" -DSLURM_MINOR="${minor#0}" -DLAUNCHER="${LAUNCHER_STRING}" \
    -o "${PLUGIN}".new "${SOURCE}" &&
  mv "${PLUGIN}".new "${PLUGIN}" && mkdir -p /etc/slurm/plugstack.conf.d && echo optional "${PLUGIN}" > "${PLUGIN_CONF}" &&
  ## Debian's package has this file, and Ubuntu's has only the folder.
  { [ -e /etc/slurm/plugstack.conf ] ||
    printf '%s\n' '# Written by tpi.' 'include /etc/slurm/plugstack.conf.d/*.conf' > /etc/slurm/plugstack.conf; }
