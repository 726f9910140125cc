"""Each user's limits, enforced by Slurm's controller on plain Slurm jobs as on tpi's.

Slurm's own limits need its accounting database. Here a user's GPUs are as many licenses, which a job takes.
"""

from tpi.formats.descriptor import Descriptor
from tpi.node.slurm import priorities as queueing
from tpi.spec.names import uid_of

_SCRIPT = """
local NONE, NONE16, ENDLESS = 0xfffffffe, 0xfffe, 0xffffffff

local function refuse(message, ...)
  slurm.log_user("%s", string.format(message, ...))
  return slurm.ESLURM_ACCESS_DENIED
end

local function given(number, none)
  if number and number ~= 0 and number ~= (none or NONE) then return number end
end

local function gpus_in(request)
  local total = 0
  for item in (request or ""):gmatch("[^,]+") do
    if item:find("gpu") then total = total + tonumber(item:match("[:=](%d+)$") or 1) end
  end
  return total
end

local function too_high(partitions, limit)
  for name in (partitions or ""):gmatch("[^,]+") do
    if limit.priority and (priorities[name] or 0) > limit.priority then return true end
  end
end

local function take_gpus(job, limit)
  local per_node, per_task = gpus_in(job.tres_per_node), gpus_in(job.tres_per_task)
  if gpus_in(job.tres_per_socket) > 0 or given(job.ntasks_per_tres, NONE16) or given(job.ntasks_per_gpu, NONE16) then
    return refuse("Your GPUs are limited. Ask for them with --gpus, --gpus-per-node or --gpus-per-task.")
  end
  local total, nodes = gpus_in(job.tres_per_job), given(job.max_nodes) or given(job.min_nodes) or 1
  if total == 0 and per_node + per_task > 0 then
    job.max_nodes = nodes
    local tasks = given(job.num_tasks) or nodes * (given(job.ntasks_per_node, NONE16) or 1)
    total = math.max(per_node * nodes, per_task * tasks)
  end
  if total > limit.gpus then return refuse("This asks for %d GPUs, and your limit is %d.", total, limit.gpus) end
  if total > 0 then job.licenses = string.format("%s:%d", limit.license, total) end
  return slurm.SUCCESS
end

function slurm_job_submit(job, partitions, uid)
  if (job.licenses or "") ~= "" then return refuse("Licenses stand for users' GPU limits on this cluster.") end
  local limit = limits[uid]
  if not limit then return slurm.SUCCESS end
  if not job.partition and too_high(plain, limit) then job.partition = limit.partition end
  if too_high(job.partition, limit) then return refuse("Your priority is limited to %d.", limit.priority) end
  if limit.minutes then
    local is_tpis = (job.name or ""):match("^j%-" .. string.rep("%w", 12) .. "$")
    if not given(job.time_limit) or job.time_limit == ENDLESS or job.comment == open_ended then
      job.time_limit = limit.minutes
    end
    if job.time_limit > (is_tpis and limit.minutes_to_save or limit.minutes) then
      return refuse("Your jobs are limited to %d minutes.", limit.minutes)
    end
  end
  return limit.gpus and take_gpus(job, limit) or slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  local limit = limits[uid]
  if uid ~= 0 and job.licenses then return refuse("Licenses stand for users' GPU limits on this cluster.") end
  if not limit then return slurm.SUCCESS end
  if too_high(job.partition, limit) then return refuse("Your priority is limited to %d.", limit.priority) end
  local resized = job.tres_per_job or job.tres_per_node or job.tres_per_task or job.tres_per_socket or job.req_nodes
    or given(job.min_nodes) or given(job.max_nodes) or given(job.num_tasks)
  if limit.gpus and resized then return refuse("Your GPUs are limited, so a job keeps its size. Submit another.") end
  return slurm.SUCCESS
end
"""


def _by_uid(cluster: Descriptor) -> dict[int, dict[str, int]]:
    limits = cluster.scheduling.get("limits", {})
    return {cluster.users.get(name, {}).get("uid") or uid_of(name): limits[name] for name in sorted(limits)}


def settings(cluster: Descriptor) -> dict[str, str]:
    """For slurm.conf."""
    limits = _by_uid(cluster)
    licenses = ",".join(f"gpus{uid}:{limit['gpus']}" for uid, limit in limits.items() if limit.get("gpus"))
    return ({"JobSubmitPlugins": "lua"} if limits else {}) | ({"Licenses": licenses} if licenses else {})


def script(cluster: Descriptor) -> str:
    """job_submit.lua."""
    rows = []
    for uid, limit in _by_uid(cluster).items():
        fields: dict[str, int | str] = {}
        if "gpus" in limit:
            fields |= {"gpus": limit["gpus"], "license": f"gpus{uid}"}
        if "priority" in limit:
            fields |= {"priority": limit["priority"], "partition": queueing.partition(limit["priority"], False)}
        if "time" in limit:
            fields |= {"minutes": -(-limit["time"] // 60), "minutes_to_save": queueing.minutes(limit["time"])}
        rows.append(f"  [{uid}] = {{{', '.join(f'{key} = {value!r}' for key, value in fields.items())}}},\n")
    priorities = {name: queueing.priority_of(name) for name in (queueing.PLAIN, *queueing.PARTITIONS)}
    return (
        f"local limits = {{\n{''.join(rows)}}}\nlocal plain, open_ended = {queueing.PLAIN!r}, {queueing.OPEN_ENDED!r}\n"
        f"local priorities = {{{', '.join(f'[{name!r}] = {number}' for name, number in priorities.items())}}}\n"
        + _SCRIPT
    )
