#include "promises.h"

#include <vector>

namespace compiler_opt {
namespace {

// As in policy/policy.py.
constexpr uint64_t DefaultBound = 256, NoBound = 2147483647;

/// The call graph of one build of a unit. Functions go by number, and a number
/// means the same function in the graphs that share a `Numbering`.
class Graph {
public:
  using Numbering = std::map<Text, size_t>;
  using Set = std::vector<bool>;
  /// By each function outside the unit: the most bytes in use when it starts.
  /// Under `Deepest`: the most bytes in use at all.
  using Depths = std::map<size_t, uint64_t>;
  static constexpr size_t Deepest = -1;

  static void number(const Assembly &Code, Numbering &Numbers) {
    for (const auto &[Name, R] : Code.Routines) {
      Numbers.emplace(Name, Numbers.size());
      for (const Names *Targets : {&R.Calls, &R.Jumps})
        for (const std::string &Target : *Targets)
          Numbers.emplace(Target, Numbers.size());
    }
  }

  Graph(const Assembly &Code, const Numbering &Numbers)
      : Nodes(Numbers.size()) {
    for (const auto &[Name, R] : Code.Routines) {
      Node &N = Nodes[Numbers.at(Name)];
      N.Code = &R;
      for (const Names *Targets : {&R.Calls, &R.Jumps})
        for (const std::string &Target : *Targets)
          N.Edges.push_back({Numbers.at(Target), Targets == &R.Calls});
    }
    for (size_t F = 0; F < Nodes.size(); ++F)
      Nodes[F].Reached = reachedFrom(F, true);
    for (size_t F = 0; F < Nodes.size(); ++F)
      if (callsOwnCycle(F))
        for (size_t G = 0; G < Nodes.size(); ++G)
          if (reaches(F, G) && reaches(G, F))
            Nodes[G].Level += Nodes[F].Code->Frame;
  }

  bool reaches(size_t From, size_t To) const { return Nodes[From].Reached[To]; }

  /// The functions that `From` leads to, by jumps alone or by calls too.
  Set reachedFrom(size_t From, bool ByCalls) const {
    Set Found(Nodes.size());
    for (std::vector<size_t> Pending{From}; !Pending.empty();) {
      const Node &N = Nodes[Pending.back()];
      Pending.pop_back();
      for (const Edge &E : N.Edges)
        if ((ByCalls || !E.IsCall) && !Found[E.To])
          Found[E.To] = true, Pending.push_back(E.To);
    }
    return Found;
  }

  /// The bytes that one level takes, of the costliest recursion under `From`.
  uint64_t recursionUnder(size_t From) const {
    uint64_t Most = 0;
    for (size_t F = 0; F < Nodes.size(); ++F)
      if (reaches(From, F))
        Most = std::max(Most, Nodes[F].Level);
    return Most;
  }

  /// Of the chains that start at `From`. A recursion counts for one level.
  const Depths &depthsUnder(size_t From) {
    Node &N = Nodes[From];
    if (!N.Under.empty())
      return N.Under;
    N.Under[Deepest] = N.Code ? N.Code->Frame : 0;
    if (!N.Code)
      N.Under[From] = 0;
    Depths Found = N.Under;
    for (const Edge &E : N.Edges)
      for (const auto &[End, Depth] : depthsUnder(E.To))
        Found[End] = std::max(Found[End], Depth + E.IsCall * N.Code->Frame);
    return N.Under = std::move(Found);
  }

private:
  struct Edge {
    size_t To;
    bool IsCall;
  };
  struct Node {
    const Routine *Code = nullptr; // null outside the unit
    std::vector<Edge> Edges;
    Set Reached;
    uint64_t Level = 0; // the frames of its recursive cycle, in all
    Depths Under;
  };

  bool callsOwnCycle(size_t F) const {
    return std::any_of(
        Nodes[F].Edges.begin(), Nodes[F].Edges.end(),
        [&](const Edge &E) { return E.IsCall && reaches(E.To, F); });
  }

  std::vector<Node> Nodes;
};

bool losesJump(const Graph &Plain, const Graph &Steered, size_t F) {
  const Graph::Set Before = Plain.reachedFrom(F, false),
                   After = Steered.reachedFrom(F, false);
  for (size_t G = 0; G < Before.size(); ++G)
    if (Before[G] && !After[G] && Steered.reaches(F, G))
      return true;
  return false;
}

/// A chain may pass through many units. It grows by at most a tenth if its
/// part in each unit does.
bool deepensChain(Graph &Plain, Graph &Steered, size_t F, uint64_t Slack) {
  const Graph::Depths &Before = Plain.depthsUnder(F);
  for (const auto &[End, Depth] : Steered.depthsUnder(F)) {
    const uint64_t Was = Before.count(End) ? Before.at(End) : 0;
    if (Depth > Was + Was / 10 + Slack)
      return true;
  }
  return false;
}

} // namespace

std::string brokenPromise(const Unit &Source, const Assembly &Plain,
                          const Assembly &Steered, uint64_t Bound) {
  for (const std::string &Name : Steered.Mentioned)
    if (!Plain.Mentioned.count(Name))
      return "the policy would leave a reference to " + Name +
             ", which may be defined nowhere";
  if (Bound >= NoBound)
    return {};

  Graph::Numbering Numbers;
  Graph::number(Plain, Numbers);
  Graph::number(Steered, Numbers);
  Graph Before(Plain, Numbers), After(Steered, Numbers);
  const uint64_t Slack = (std::max(Bound, DefaultBound) - DefaultBound) / 4;
  uint64_t Largest = 0;
  for (const auto &[Name, Theirs] : Plain.Routines)
    Largest = std::max(Largest, Theirs.Frame);
  for (const auto &[Name, Ours] : Steered.Routines) {
    const auto Theirs = Plain.Routines.find(Name);
    // A function that the plain build inlines away is part of some frame there.
    const bool InBoth =
        Theirs != Plain.Routines.end() && Source.Functions.count(Name);
    if (Ours.Frame > (InBoth ? Theirs->second.Frame : Largest) + Bound ||
        (InBoth && Theirs->second.HasFixedFrame && !Ours.HasFixedFrame))
      return "the policy would grow the frame of " + Name + " too much";
    if (!InBoth)
      continue;
    const size_t F = Numbers.at(Name);
    if (losesJump(Before, After, F))
      return "the policy would make a call of a jump in " + Name;
    const uint64_t Level = Before.recursionUnder(F);
    if (After.recursionUnder(F) > (Level ? Level + Bound / 4 : 0))
      return "the policy would deepen a recursion under " + Name;
    if (Source.isBareMetal() && Steered.Entries.count(Name) &&
        deepensChain(Before, After, F, Slack))
      return "the policy would deepen a chain of calls from " + Name;
  }
  return {};
}

} // namespace compiler_opt
