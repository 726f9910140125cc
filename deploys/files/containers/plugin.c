/* A SPANK plugin that gives srun, sbatch and salloc the options of NVIDIA's pyxis.
 *
 * It only hands them on: each task starts as LAUNCHER, and finds them and its own command in variables.
 * The few declarations that it needs are here, so that nodes need no headers of Slurm's.
 */

int snprintf(char *, unsigned long, const char *, ...);
int strcmp(const char *, const char *);
char *strdup(const char *);
char *strrchr(const char *, int);

typedef struct spank_handle *spank_t;
struct spank_option {
	const char *name, *argument, *help;
	int has_argument, index;
	int (*take)(int index, const char *value, int remote);
};
enum { S_JOB_ID = 2, S_JOB_STEPID = 3, S_JOB_ARGV = 9 };
int spank_option_register(spank_t, struct spank_option *);
int spank_get_item(spank_t, int item, ...);
int spank_getenv(spank_t, const char *name, char *value, int size);
int spank_setenv(spank_t, const char *name, const char *value, int overwrite);
void slurm_error(const char *format, ...);

const char plugin_name[] = "tpi", plugin_type[] = "spank";
const unsigned plugin_version = SLURM_MAJOR << 16 | SLURM_MINOR << 8, spank_plugin_version = 1;

enum { IMAGE, NAME, SAVE };
static struct spank_option options[] = {
	{"container-image", "IMAGE", "Run in this image: a registry's, a .tar archive or a preset.", 1},
	{"container-name", "NAME", "Name the container, for the job's later steps.", 1},
	{"container-save", "PATH", "Not supported.", 1},
	{"container-mounts", "SOURCE[:TARGET[:ro]],...", "Show these paths of the node in the container.", 1},
	{"container-workdir", "PATH", "Start in this folder of the container.", 1},
	{"container-env", "NAME,...", "Keep the job's values of these variables, and not the image's.", 1},
	{"container-entrypoint", 0, "Pass the command to the image's entry point."},
	{"no-container-entrypoint", 0, "Do not (the default)."},
	{"container-remap-root", 0, "Appear as root in the container."},
	{"no-container-remap-root", 0, "Do not (the default)."},
	{"no-container-mount-home", 0, "Give the container an empty home."},
	{"container-mount-home", 0, "Give it yours (the default)."},
	{"container-readonly", 0, "Refuse changes to the image's files."},
	{"container-writable", 0, "Allow them (the default)."},
	{"container-entrypoint-log", 0, "Has no effect."},
};
enum { COUNT = sizeof options / sizeof *options };
static const char *given[COUNT];
static int is_multi_prog;

/* Such tasks would start outside the container. Slurm does not tell a plugin of them, but glibc does. */
__attribute__((constructor)) static void look_at_command_line(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		is_multi_prog |= !strcmp(argv[i], "--multi-prog");
}

static int refuse(int index, const char *value, const char *why)
{
	slurm_error("--%s=%s: %s", options[index].name, value, why);
	return -1;
}

static int take(int index, const char *value, int remote)
{
	const char *ending = value ? strrchr(value, '.') : 0;

	if (index == SAVE)
		return refuse(index, value, "containers are not saved here. Build an image, and give its name or its .tar.");
	if (index == IMAGE && ending && (!strcmp(ending, ".sqsh") || !strcmp(ending, ".squashfs") || !strcmp(ending, ".sif")))
		return refuse(index, value, "give the name of the image that this was made from. It is pulled only once.");
	if (index <= NAME && is_multi_prog)
		return refuse(index, value, "this does not go with --multi-prog. Separate the programs with a colon.");
	given[index] = strdup(value ? value : "");
	return 0;
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	for (int i = 0; i < COUNT; i++) {
		options[i].index = i;
		options[i].take = take;
		spank_option_register(spank, &options[i]);
	}
	return 0;
}

static void hand_on(spank_t spank, const char *key, const char *value)
{
	char name[64];

	snprintf(name, sizeof name, "TPI_PLUGIN_%s", key);
	spank_setenv(spank, name, value, 1);
}

/* With sbatch --export=NONE, Slurm 22.05 loses the options. Only their copies for the prolog reach the script. */
static void recover_options(spank_t spank)
{
	static char value[1 << 17]; /* The kernel allows no variable more. */
	const unsigned batch_step = 0xfffffffb;
	char name[96];
	unsigned step;

	if (spank_get_item(spank, S_JOB_STEPID, &step) || step != batch_step)
		return;
	for (int i = 0; i < COUNT; i++) {
		snprintf(name, sizeof name, "SLURM_SPANK__SLURM_SPANK_OPTION_%s_%s", plugin_name, options[i].name);
		for (char *dash; (dash = strrchr(name, '-'));)
			*dash = '_';
		if (!spank_getenv(spank, name, value, sizeof value))
			given[i] = strdup(value);
	}
}

/* Runs in each task's own process, just before its command. */
int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
	char **command, number[16];
	unsigned job;
	int length;

	if (!given[IMAGE] && !given[NAME])
		recover_options(spank);
	if (!given[IMAGE] && !given[NAME])
		return 0;
	if (spank_get_item(spank, S_JOB_ARGV, &length, &command) || !command || spank_get_item(spank, S_JOB_ID, &job))
		return -1;
	for (int i = 0; i < COUNT; i++)
		if (given[i])
			hand_on(spank, options[i].name, given[i]);
	snprintf(number, sizeof number, "%u", job);
	hand_on(spank, "job", number);
	hand_on(spank, "command", command[0]);
	command[0] = LAUNCHER;
	return 0;
}
