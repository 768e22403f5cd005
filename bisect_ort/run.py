"""The order of the work. Each step takes values and returns one, and only the publisher writes."""

from bisect_ort.diagnose.diagnose import diagnose
from bisect_ort.examine.conversion.judging import Broken, Innocent, examine_conversion
from bisect_ort.examine.examine import examine_rest, examine_subject
from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.facts.fault import Lead, Passes
from bisect_ort.facts.findings import Findings
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.subject import Subject
from bisect_ort.reduction.confirm import confirm
from bisect_ort.reduction.minimize import minimize
from bisect_ort.remedy.find import find_remedies
from bisect_ort.remedy.repair import Repairer
from bisect_ort.remedy.rest import other_places
from bisect_ort.remedy.restoring import Restorer
from bisect_ort.report.publish import Publisher
from bisect_ort.report.workspace import Workspace
from bisect_ort.result import Result
from bisect_ort.settings.options import Options
from bisect_ort.trials.trials import Trials


def run(trials: Trials, subject: Subject, options: Options, workspace: Workspace) -> Result:
    publisher = Publisher(trials, subject, options, workspace)
    if subject.source is None:
        return _examine_by_itself(trials, subject, options, workspace, publisher)
    with publisher.saving_on_any_error():
        outcome = examine_conversion(trials, subject, options, workspace.scratch, publisher)
        if isinstance(outcome, Passes | Inconclusive):
            return publisher.write_without_repro(outcome)
        if isinstance(outcome, Broken):
            findings, remedies = Findings().with_fault(subject, outcome.fault), Remedies()
            publisher.write_repro(findings)
            if options.wants_fix:
                restorer = Restorer(trials, subject, options, workspace.scratch, publisher)
                findings, remedies = restorer.restore(findings, outcome.comparison)
    if isinstance(outcome, Innocent):
        return _examine_by_itself(trials, subject, options, workspace, publisher, outcome)
    return publisher.write_reports(findings, remedies)


def _examine_by_itself(
    trials: Trials,
    subject: Subject,
    options: Options,
    workspace: Workspace,
    publisher: Publisher,
    innocent: Innocent | None = None,
) -> Result:
    wants_every_place = options.all or options.split
    with publisher.saving_on_any_error():
        outcome = examine_subject(trials, subject, publisher, at_once=wants_every_place)  # reproduce, then locate
        if not isinstance(outcome, Lead):
            return publisher.write_without_repro(Inconclusive(innocent.note) if innocent else outcome)

        findings = Findings(notes=(innocent.note,) if innocent else ())
        lead: Lead | None = outcome
        while lead:
            if not findings.knows(lead):
                lead = minimize(trials, lead, publisher, hide_values=options.anonymize)
            if not findings.knows(lead) and (options.all or not findings.faults):
                fault = confirm(trials, lead, workspace.scratch, publisher, anonymize=options.anonymize)
                publisher.write_repro(findings.with_fault(subject, fault))
                fault = diagnose(trials, subject, fault, workspace.scratch) if options.diagnose else fault
                findings, lead = findings.with_fault(subject, fault), fault.lead
            else:
                findings = findings.with_place(subject, lead)
            publisher.keep(findings)
            if not wants_every_place:
                break
            others = other_places(trials, lead, findings.diagnosis_of(lead))
            publisher.keep(findings := findings.with_place(subject, lead, others))
            lead, notes = examine_rest(trials, subject, lead, others, publisher)
            findings = findings.with_notes(notes)

        request, remedies = findings.request(subject, options, workspace.scratch), Remedies()
        if options.wants_fix:
            findings, remedies = Repairer(trials, subject, options, workspace.scratch, publisher).repair(findings)
        remedies = find_remedies(trials, request, remedies)
    return publisher.write_reports(findings, remedies)
