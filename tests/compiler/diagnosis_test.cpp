// Finding and shrinking faults. They are planted by a compiler that first runs a wrong pass.
#include "compiler/verification/diagnosis.h"

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "codegen/random_case.h"
#include "compiler/verification/cutting.h"
#include "compiler/verification/reduction.h"
#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/interpreter.h"
#include "ir/rewrite.h"
#include "ir/text.h"

namespace tensmith::verification {
namespace {

using ::testing::ElementsAre;
using Verdict = Diagnosis::Verdict;
using Choice = std::function<bool(const Node&)>;

// The interpreter stands in for generated code where only the search is under test.
Run interpreted(const Graph& graph) {
  return [own = std::make_shared<Graph>(remove_dead_code(graph))](const Tensors& inputs) {
    return interpret(*own, inputs);
  };
}

// Makes the last element along the last axis of each chosen node's result 2% too large.
Compile with_wrong_pass(const Choice& is_chosen, const Compile& compile = interpreted) {
  return [=](const Graph& source) {
    const auto rule = [&](Graph& graph, const Node& node, const Values& operands,
                          const std::vector<Region>&) -> std::optional<Values> {
      if (!is_chosen(node)) return std::nullopt;
      const Value right = graph.emit(node.prim, operands, node.attributes)[0];
      const Value columns = prims::positions(graph, right.shape(), right.rank() - 1);
      const Value last =
          prims::sizes(graph, DType::i64, Ints(right.rank(), 1), {right.size(-1) - 1});
      const Value is_last =
          prims::apply(Prim::eq, {columns, prims::broadcast(last, right.shape())});
      const Value wrong = prims::apply(Prim::mul, {right, prims::full_like(right, 1.02)});
      return Values{prims::apply(Prim::where, {is_last, wrong, right})};
    };
    return compile(rewrite(source, rule));
  };
}

Choice is(Prim prim) {
  return [=](const Node& node) { return node.prim == prim; };
}

// As in a fused kernel: it is gone once the operand is stored.
bool is_sin_of_unstored_tanh(const Node& node) {
  return node.prim == Prim::sin && node.operands[0].node->prim == Prim::tanh &&
         std::ranges::count(node.graph->body().results, node.operands[0]) == 0;
}

// Floats are normal, and each dynamic size is 6.
Case case_of(const std::string& text) {
  Case subject{PlainGraph(parse_graph(text)).graph};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const Value input : subject.graph->body().arguments) {
    Ints sizes;
    for (const Expr& size : input.shape())
      sizes.push_back(size.is_constant() ? size.constant() : 6);
    std::vector<Element> elements(TensorData{.sizes = sizes}.element_count());
    for (Element& element : elements) element = std::normal_distribution<double>()(random);
    subject.inputs.push_back(TensorData::of(input.dtype(), sizes, elements));
  }
  return subject;
}

// Residual layers, from %x0 to the last %xN. Layer `odd` ends in a sine.
std::string layers(int count, int odd) {
  std::string text = "symbol n\ninput %x0: f32[n, 8]\n";
  for (int i = 0; i < count; ++i) {
    text += absl::StrReplaceAll(
        R"(
      input %w#: f32[8, 8]
      %h# = matmul %x#, %w# @"product#"
      %t# = tanh %h# @"tanh#"
      %s# = LAST %t# @"last#" "model.py:#"
      %xNEXT = add %x#, %s# @"sum#")",
        {{"#", concat(i)}, {"NEXT", concat(i + 1)}, {"LAST", i == odd ? "sin" : "erf"}});
  }
  return text + "\n";
}

Diagnosis diagnosed(const Case& subject, const Compile& compile) {
  return diagnose(subject, compile(*subject.graph)(subject.inputs), compile);
}

std::vector<std::string> culprits(const Diagnosis& diagnosis) {
  std::vector<std::string> names;
  if (diagnosis.verdict != Verdict::fault) return names;
  for (const NodeSummary& node : diagnosis.parting->nodes) names.push_back(node.origin->node);
  return names;
}

TEST(Diagnosis, NamesTheNodeOfAFaultInGeneratedCode) {
  const Case subject = case_of(layers(4, 2) + "output y = %x4");
  const Compile real = compiler_for({});
  EXPECT_EQ(diagnosed(subject, real).verdict, Verdict::agrees);
  const Diagnosis diagnosis = diagnosed(subject, with_wrong_pass(is(Prim::sin), real));
  ASSERT_THAT(culprits(diagnosis), ElementsAre("last2"));
  EXPECT_EQ(diagnosis.parting->last.describe(), "sin in node 'last2' (model.py:2)");
  const Mismatch& mismatch = diagnosis.parting->mismatch;
  EXPECT_EQ(mismatch.count, 6);
  EXPECT_EQ(mismatch.position % 8, 7);
  EXPECT_NEAR(std::get<double>(mismatch.got.at(mismatch.position)) /
                  std::get<double>(mismatch.wanted.at(mismatch.position)),
              1.02, 1e-5);
}

TEST(Diagnosis, NamesTheFirstOfManyFaults) {
  const Case subject = case_of(layers(7, 0) + "output y = %x7");
  EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is(Prim::erf)))), ElementsAre("last1"));
}

TEST(Diagnosis, KeepsTheNodesOfAFaultThatStoringHides) {
  for (int odd = 0; odd < 5; ++odd) {
    const Case subject = case_of(layers(5, odd) + "output y = %x5");
    EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is_sin_of_unstored_tanh))),
                ElementsAre(concat("tanh", odd), concat("last", odd)));
  }
}

TEST(Diagnosis, FindsAFaultOfAViewAlone) {
  const Case subject = case_of(layers(2, -1) + R"(
    %v = transpose %x2 {axes = [1, 0]} @"view"
    %y = exp %v @"after"
    output y = %y)");
  EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is(Prim::transpose)))),
              ElementsAre("view"));
}

TEST(Diagnosis, LooksIntoBranchesLoopsAndComposites) {
  const Case subject = case_of(R"(
    input %x: f32[3, 8]
    input %rows: f32[2, 3, 8]
    %zero = constant {dtype = i64, value = 0}
    %one = constant {dtype = i64, value = 1}
    %five = constant {dtype = i64, value = 5}
    %count, %looped = while_loop %zero, %x (%i: i64[], %h: f32[3, 8]) {
      %go = lt %i, %five
      yield %go
    } (%i: i64[], %h: f32[3, 8]) {
      %late = lt %one, %i
      %next = cond %late () {
        %a = composite %h {name = "twice"} (%in: f32[3, 8]) {
          %cos = cos %in @"cos"
          %sin = sin %cos @"sin"
          yield %sin
        }
        yield %a
      } () {
        %b = tanh %h @"tanh"
        yield %b
      }
      %j = add %i, %one
      yield %j, %next
    } @"loop"
    %last, %all = scan %looped, %rows {carried = 1, length = 2} (%h: f32[3, 8], %row: f32[3, 8]) {
      %sum = add %h, %row @"add"
      %erf = erf %sum @"erf"
      yield %erf, %sum
    } @"scan"
    output all = %all)");
  EXPECT_EQ(diagnosed(subject, compiler_for({})).verdict, Verdict::agrees);
  for (const Prim prim : {Prim::sin, Prim::tanh, Prim::erf}) {
    EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is(prim)))),
                ElementsAre(name_of(prim)));
  }
}

// Rounding decides the branch, so the outputs tell nothing.
constexpr const char* kTie = R"(
  %square = mul %x2, %x2 @"square"
  %root = sqrt %square
  %size = abs %x2
  %same = eq %root, %size @"tie"
  %scaled = exp %x2 @"exp"
  %chosen = where %same, %scaled, %x2
  %y = cos %chosen @"cos"
  output y = %y)";

TEST(Diagnosis, FindsAFaultOnEitherSideOfATie) {
  const Case subject = case_of(layers(2, 1) + kTie);
  const Diagnosis sound = diagnosed(subject, compiler_for({}));
  EXPECT_EQ(sound.verdict, Verdict::agrees);
  ASSERT_EQ(sound.pieces.count, 2);
  EXPECT_EQ(sound.pieces.vague, 0);
  EXPECT_EQ(sound.pieces.first_vague->origin->node, "tie");
  EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is(Prim::sin)))), ElementsAre("last1"));
  EXPECT_THAT(culprits(diagnosed(subject, with_wrong_pass(is(Prim::cos)))), ElementsAre("cos"));
}

TEST(Diagnosis, DoesNotLetAFewTiesExcuseAFault) {
  const Case subject = case_of(R"(
    input %x: f32[1, 1]
    input %rest: f32[1, 40]
    %e = exp %x
    %f = expm1 %x
    %gap = sub %e, %f
    %whole = floor %gap @"tie"
    %raised = add %whole, %e
    %y = abs %raised @"abs"
    %small = mul %rest, %rest
    %all = cat %y, %small {axis = 1}
    output all = %all)");
  const Compile twice_wrong = with_wrong_pass(is(Prim::abs), with_wrong_pass(is(Prim::abs)));
  EXPECT_THAT(culprits(diagnosed(subject, twice_wrong)), ElementsAre("abs"));
}

// They have state, loops, sizes from data, and every dtype.
Case random_case(uint64_t seed) {
  const testing::RandomCase made = testing::make_random_case(seed, 600);
  return {PlainGraph(made.graph).graph, made.calls[0]};
}

TEST(Diagnosis, RaisesNoAlarmOnRandomGraphs) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const Verdict verdict = diagnosed(random_case(seed), compiler_for({})).verdict;
    EXPECT_TRUE(verdict == Verdict::agrees || verdict == Verdict::nan) << "seed " << seed;
  }
}

TEST(Diagnosis, NamesOnlyThePlantedNodeInRandomGraphs) {
  const Compile compile = with_wrong_pass([](const Node& node) {
    return node.prim == Prim::add && node.types[0].dtype == DType::f32 && node.types[0].rank() > 0;
  });
  int found = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Diagnosis diagnosis = diagnosed(random_case(seed), compile);
    if (diagnosis.verdict != Verdict::fault) continue;
    ++found;
    EXPECT_EQ(diagnosis.parting->nodes.size(), 1) << "seed " << seed;
    EXPECT_EQ(diagnosis.parting->last.operation, "add") << "seed " << seed;
  }
  EXPECT_GT(found, 10);
}

TEST(Diagnosis, TellsOtherResultsFromAFault) {
  const Case subject = case_of(layers(2, 1) + "output y = %x2");
  const Tensors other = with_wrong_pass(is(Prim::sin))(*subject.graph)(subject.inputs);
  const Diagnosis diagnosis = diagnose(subject, other, interpreted);
  EXPECT_EQ(diagnosis.verdict, Verdict::other_code);
  EXPECT_FALSE(diagnosis.parting);
}

Case reduced(const Case& subject, const Compile& compile, Failure::Kind kind) {
  const FailingCase failing = find_failure(subject, compile).value();
  EXPECT_EQ(failing.failure.kind, kind);
  Reduction reduction(failing.subject, failing.failure, compile);
  reduction.drop_nodes();
  reduction.shrink_sizes();
  EXPECT_EQ(reduction.replace_contents(), 0);
  return reduction.subject();
}

TEST(Reduction, LeavesTwoFusedNodesOfOneElement) {
  const Compile compile = with_wrong_pass(is_sin_of_unstored_tanh);
  const Case subject = case_of(layers(6, 3) + "output y = %x6");
  EXPECT_THAT(to_string(*reduced(subject, compile, Failure::Kind::mismatch).graph),
              ::testing::StartsWith(R"(input %x0: f32[1, 1]
%0: f32[1, 1] = tanh %x0 @"tanh3"
%1: f32[1, 1] = sin %0 @"last3" "model.py:3"
output )"));
}

TEST(Reduction, FindsAFaultThatATieHidesFromTheOutputs) {
  const Case subject = case_of(layers(2, 1) + kTie);
  const Case small = reduced(subject, with_wrong_pass(is(Prim::cos)), Failure::Kind::mismatch);
  EXPECT_EQ(small.graph->body().nodes.size(), 1);
}

TEST(Reduction, KeepsTheSizesAndTheSymbolThatABugNeeds) {
  const Compile compile = [](const Graph& graph) {
    for_each_node(graph.body(), [](const Node& node) {
      if (node.prim == Prim::exp) bug("another bug");
      if (node.prim != Prim::matmul || node.types[0].is_static()) return;
      const int64_t depth = node.operands[0].size(1).constant();
      if (depth > 2) bug("cannot tile a depth of ", depth);
    });
    return interpreted(graph);
  };
  const Case subject = case_of(layers(3, -1) + "%y = exp %x3 output y = %y");
  const Case small = reduced(subject, compile, Failure::Kind::bug);
  const Nodes nodes = working_nodes(*small.graph, Views::count);
  ASSERT_EQ(nodes.size(), 1);
  EXPECT_EQ(nodes[0]->origin->node, "product0");
  EXPECT_EQ(to_string(nodes[0]->operands[0].type()), "f32[n, 4]");
  EXPECT_THAT(small.inputs[0].sizes, ElementsAre(1, 4));
}

}  // namespace
}  // namespace tensmith::verification
