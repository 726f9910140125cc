"""The request that comes before a push whose job takes files from other jobs."""

from tpi import text
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_inputs import Order, SourcesReply, SourcesRequest
from tpi.node.jobs import copying, input_sources, inputs, orders, records, resume, sweeps
from tpi.node.jobs.records import Record


def check(request: SourcesRequest) -> SourcesReply:
    """Refuse a job that could not have its files, as far as that is known yet."""
    sources, resumed = input_sources.Sources(request, Descriptor.read(layout.DESCRIPTOR).id), resume.pair(request)
    jobs, earlier, warnings = len(request["members"]) or 1, request["rerun_of"], sources.warnings
    for_resuming = sum(resume.room_for(Record.of(first)) for first in resumed.values())
    what = f"A copy of what {earlier} wrote" if for_resuming else inputs.COPIES
    copying.require_room(for_resuming + sources.room * jobs, layout.JOBS / records.current_user(), what)
    if resumed and (afresh := jobs - len(resumed)):
        warnings.append(f"Starting from the beginning, with nothing to resume: {afresh} of {jobs} jobs.")
    if earlier and (paths := request["spec"].get("inputs")):
        displaced = orders.displaced(sweeps.members(earlier)[0].manifest, paths)
        if pushed := [text.path(path) for path in displaced if path in paths]:
            warnings.append(f"Left out of the pushed files, since an input takes its place: {text.some(pushed)}.")
    return {"order": Order(sources=sources.jobs, resumed=resumed, awaited=sources.awaited), "warnings": warnings}
