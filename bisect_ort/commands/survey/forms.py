"""Makes the form of a fault: it learns the conditions, tests them on further models, and tries rewrites on those."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bisect_ort.commands.survey.examining import Reduced
from bisect_ort.commands.survey.samples import Generated, Sample, identity_of_rank, operators_in
from bisect_ort.commands.survey.sweep import COSTLY, Sweep
from bisect_ort.failure.signature import Signature
from bisect_ort.generator import MAKERS
from bisect_ort.graph.patterns import Match
from bisect_ort.graph.walk import is_constant
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.cures import rewrites_of, targets_of
from bisect_ort.known.learning import FEWEST_TO_GENERALIZE, Example, as_seen, learn, meets
from bisect_ort.known.matching import Matcher
from bisect_ort.known.records import ANY_OPERATOR, Cure, Form, KnownNode, Symptom
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.rewrites.registry import FUSION, REWRITES
from bisect_ort.trials.harness import Harness

MOST_ROUNDS = 3
MODELS_LOOKED_THROUGH = 160  # of each formula, for some that meet the conditions
MATCHES_IN_A_ROUND, NEAR_MISSES_OF_A_CONDITION = 6, 4
MOST_CURES_TRIED, MOST_CURES, MODELS_FOR_A_CURE = 6, 3, 3
_USUAL_RANK = 4
Place = tuple[Sample, Match]


@dataclass(frozen=True)
class Evidence:
    """What is known of a fault before its form is made."""

    nodes: list[KnownNode]  # without conditions
    symptom: Symptom
    proven: Sequence[Place]  # these have this very fault. The first is the smallest.
    aspects: Sequence[str] = ()  # of its trigger
    twin: Sample | None = None
    cure: Cure | None = None  # with which `--fix` has repaired it
    signature: Signature | None = None


class FormMaker:
    """Makes forms from all that a sweep has tried. The further models that it runs join that sweep."""

    def __init__(self, harness: Harness, sweep: Sweep, generated: Generated) -> None:
        self.healthy: list[Matcher] = []  # whole models that have passed
        self._harness, self._sweep, self._generated = harness, sweep, generated

    def form_of(self, evidence: Evidence) -> Form:
        """Learns conditions, runs models that meet or just miss them, and learns again until nothing changes."""
        nodes = self._learnt(evidence)
        for _ in range(MOST_ROUNDS):  # the sweep holds back the samples of an operator that has harmed the target
            self._run_matching(nodes, evidence)
            self._sweep.run(dict.fromkeys(self._near_misses(nodes, evidence)))
            tested, nodes = nodes, self._learnt(evidence)
            if nodes == tested:
                break
        else:  # the counts must not rest only on the models that the last conditions were fitted to
            self._run_matching(nodes, evidence)
        is_untested = self._harness.budget.is_spent  # no model that just misses the conditions may have been run
        if is_untested or len(self._failing_samples(nodes, evidence)) < FEWEST_TO_GENERALIZE:
            nodes = as_seen(nodes, _examples(evidence.proven), evidence.aspects)
        return self.counted(Form(nodes, 0, cures=self._cures_for(nodes, evidence)), evidence)

    def is_of_nodes(self, reduced: Reduced) -> bool:
        """Whether a fault lies in what a form can test. An error may be about names, which its sample has not kept."""
        assert reduced.report.failure
        is_a_refusal = (reduced.report.failure.kind, reduced.report.failure.stage) == ("error", "create")
        return not is_a_refusal or self._sweep.failure_of(reduced.repro.case) is not None

    def counted(self, form: Form, evidence: Evidence) -> Form:
        """Returns the form with the numbers of the models so far that surely match it, and that failed or passed."""
        passed = {matcher for matcher, _ in self._passing(form.nodes, evidence)}
        return replace(form, failed=len(self._failing_samples(form.nodes, evidence)), passed=len(passed))

    def _learnt(self, evidence: Evidence) -> list[KnownNode]:
        bare, own = evidence.nodes, {sample for sample, _ in evidence.proven}
        failing = _examples(place for place in self._failing(bare, evidence) if place[0] not in own)
        passing: list[Example] = [list(map(each.traits_of, match)) for each, match in self._passing(bare, evidence)]
        others = (each.sample for each in self._sweep.tried if each.fails_in_other_words(evidence.signature))
        # An operator with several faults may have few passing models, and the form of each would then take in all.
        passing += _examples((each, match) for each in others for match in _sure_places(each.matcher, bare))
        return learn(bare, _examples(evidence.proven), failing, passing, evidence.aspects)

    def _failing_samples(self, nodes: Sequence[KnownNode], evidence: Evidence) -> set[Sample]:
        return {evidence.proven[-1][0], *(sample for sample, _ in self._failing(nodes, evidence))}

    def _failing(self, nodes: Sequence[KnownNode], evidence: Evidence) -> Iterator[Place]:
        """Yields the last sure match of each sample that fails in this way. Earlier ones mostly build its shapes."""
        for tried in self._sweep.tried:
            is_alike = tried.failure and evidence.symptom.fits(tried.failure)
            if is_alike and not tried.fails_in_other_words(evidence.signature):
                yield from ((tried.sample, match) for match in list(_sure_places(tried.sample.matcher, nodes))[-1:])

    def _passing(self, nodes: Sequence[KnownNode], evidence: Evidence) -> Iterator[tuple[Matcher, Match]]:
        """Yields the sure matches that have passed. A later node, such as a Relu, may have hidden a wrong result."""
        for tried in self._sweep.tried:
            matcher, outputs = tried.sample.matcher, {each.name for each in tried.sample.case.model.graph.output}
            for match in filter(tried.has_passed_at, _sure_places(matcher, nodes)):
                if evidence.symptom.kind != "mismatch" or any(outputs & {*node.output} for node in match):
                    yield matcher, match
        for matcher in [*self.healthy, *([evidence.twin.matcher] if evidence.twin else [])]:
            yield from ((matcher, x) for x in itertools.islice(_sure_places(matcher, nodes), MODELS_LOOKED_THROUGH))

    def _new_places(self, nodes: Sequence[KnownNode], evidence: Evidence) -> Iterator[Place]:
        """Yields a sure match in each of the generated samples that have one, and that have not been run."""
        for number, formula in itertools.product(range(MODELS_LOOKED_THROUGH), _formulas_for(nodes, evidence)):
            if not self._sweep.has_seen(sample := self._generated.sample(formula, number)):
                yield from ((sample, match) for match in itertools.islice(_sure_places(sample.matcher, nodes), 1))

    def _run_matching(self, nodes: Sequence[KnownNode], evidence: Evidence) -> None:
        places = itertools.islice(self._new_places(nodes, evidence), MATCHES_IN_A_ROUND)
        self._sweep.run([sample for sample, _ in places], are_likely_to_fail=True)

    def _near_misses(self, nodes: Sequence[KnownNode], evidence: Evidence) -> Iterator[Sample]:
        """Yields for each condition some new samples that miss only that one, each in as new a way as there is."""
        for at, text in ((at, text) for at, node in enumerate(nodes) for text in node.when):
            condition, by_value = read_condition(text), defaultdict(list)
            for sample, match in self._new_places(_without(nodes, at, text), evidence):
                if condition.holds_for(value := sample.matcher.traits_of(match[at])[condition.trait]) is False:
                    by_value[value].append(sample)
            rarest_first = sorted(by_value.values(), key=len)
            in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*rarest_first)))
            yield from itertools.islice(in_turn, NEAR_MISSES_OF_A_CONDITION)

    def rank_limit_behind(self, evidence: Evidence) -> Form | None:
        """Returns a form for every operator, if a fault's rank is more than the provider takes even in an Identity."""

        def is_refused(rank: int) -> bool:
            failure = self._sweep.failure_of(identity_of_rank(rank))
            return failure is not None and evidence.symptom.fits(failure)

        ranks = (each["highest rank"] for each in _examples(evidence.proven)[0])
        rank = max((each for each in ranks if isinstance(each, int)), default=0)
        refused = list(itertools.takewhile(is_refused, range(rank, _USUAL_RANK, -1)))
        nodes = [KnownNode(ANY_OPERATOR, [f"highest rank >= {min(refused)}"])] if refused else None
        return self.counted(Form(nodes, 0), evidence) if nodes else None

    def _cures_for(self, nodes: Sequence[KnownNode], evidence: Evidence) -> list[Cure]:
        """Returns the rewrites after which some failing models of a form all pass, the smallest first.

        If there are none, the one that `--fix` took stands, since a model may have had a second fault.
        """
        own = [evidence.cure] if evidence.cure else []
        if evidence.symptom.kind in COSTLY:
            return own
        places = list(dict([*evidence.proven, *self._failing(nodes, evidence)]).items())
        working = dict(self._working_cures(places, evidence.aspects, own))
        return sorted(working, key=working.__getitem__)[:MOST_CURES] or own

    def _working_cures(
        self, places: Sequence[Place], aspects: Sequence[str], first: Sequence[Cure] = ()
    ) -> Iterator[tuple[Cure, int]]:
        """Yields each rewrite that makes all these places pass where it applies, with the nodes that it adds."""
        pieces = [(Workpiece(self._harness, each.case, is_as_fed=True), match) for each, match in places]
        candidates = dict.fromkeys([*first, *_candidate_cures(places[0][1], aspects)])
        applied = ((cure, list(itertools.islice(_edits(pieces, cure), MODELS_FOR_A_CURE))) for cure in candidates)
        for cure, edits in itertools.islice(((cure, edits) for cure, edits in applied if edits), MOST_CURES_TRIED):
            if not any(self._sweep.failure_of(edited.case) for _, edited in edits):
                yield cure, max(edited.case.node_count - piece.case.node_count for piece, edited in edits)


def form_as_seen(evidence: Evidence, healthy: Sequence[Sample]) -> Form:
    """Returns the form of a fault for which no further model can be run.

    It is kept to its examples, and set apart from its twin and from the nodes of the `healthy` models.
    """
    samples, proven = filter(None, [evidence.twin, *healthy]), _examples(evidence.proven)
    passing = _examples((each, match) for each in samples for match in _sure_places(each.matcher, evidence.nodes))
    nodes = as_seen(learn(evidence.nodes, proven, [], passing, evidence.aspects), proven, evidence.aspects)
    passed = sum(meets(nodes, each) for each in passing)
    return Form(nodes, len(proven), passed, [evidence.cure] if evidence.cure else [])


def _examples(places: Iterable[Place]) -> list[Example]:
    return [list(map(sample.matcher.traits_of, match)) for sample, match in places]


def _sure_places(matcher: Matcher, nodes: Sequence[KnownNode]) -> Iterator[Match]:
    return (each.nodes for each in matcher.matches([Form(list(nodes), 0)]) if not each.open_conditions)


def _without(nodes: Sequence[KnownNode], at: int, condition: str) -> list[KnownNode]:
    fewer = replace(nodes[at], when=[text for text in nodes[at].when if text != condition])
    return [*nodes[:at], fewer, *nodes[at + 1 :]]


def _formulas_for(nodes: Sequence[KnownNode], evidence: Evidence) -> list[str]:
    """Returns the formulas that make nodes like these: that of the failing model, and those of just these operators."""
    wanted = {node.operator for node in nodes}
    alike = (formula for formula in MAKERS if set(operators_in(formula)) == wanted)
    return list(dict.fromkeys([*alike, *filter(None, (sample.formula for sample, _ in evidence.proven))]))


def _candidate_cures(match: Match, aspects: Sequence[str]) -> Iterator[Cure]:
    """Yields the rewrites that are written for a node of a match or for its trigger, those for the trigger first."""
    wanted = {*aspects, *[FUSION] * (len(match) > 1)}
    usual = (each for each in REWRITES if not each.is_last_resort and (each.operators or wanted & {*each.helps_with}))
    for rewrite in sorted(usual, key=lambda each: wanted.isdisjoint(each.helps_with)):
        for op_type in dict.fromkeys(node.op_type for node in match if rewrite.is_for(node)):
            yield Cure(rewrite.name, rewrite.description, (op_type,) * (len(match) > 1))


def _edits(pieces: Sequence[tuple[Workpiece, Match]], cure: Cure) -> Iterator[tuple[Workpiece, Edited]]:
    for piece, match in pieces if (steps := rewrites_of(cure)) else ():
        targets = [piece.nodes[key_of(node)] for node in targets_of(cure, match) if not is_constant(node)]
        if (edited := piece.rewritten(targets, steps)).nodes:
            yield piece, edited
