#include "api/dispatch.h"

#include "api/executable.h"
#include "ir/error.h"
#include "ops/hidden_writes.h"
#include "ops/registration.h"

namespace tensmith::api {
namespace {

using ops::Argument;

class Boxer {
 public:
  explicit Boxer(Trace& trace) : trace_(trace) {}

  Argument box(const Given& given) const {
    return std::visit([&](const auto* held) { return convert(*held); }, given);
  }

 private:
  Argument convert(const Tensor& tensor) const { return {trace_.read(tensor)}; }
  static Argument convert(const Scalar& scalar) { return Access::argument(scalar); }
  static Argument convert(const SymInt& integer) { return {Access::expr(integer)}; }
  static Argument convert(int64_t integer) { return {Expr(integer)}; }
  static Argument convert(double real) { return {real}; }
  static Argument convert(Flag flag) { return {flag.value}; }
  static Argument convert(Text text) { return {std::string(text.value)}; }
  static Argument convert(DType dtype) { return {dtype}; }
  Argument convert(const OptionalScalar& scalar) const { return convert(scalar.value); }
  Argument convert(const IntList& list) const { return convert(list.values); }
  Argument convert(const IntOrList& list) const { return convert(list.values); }
  Argument convert(const OptionalIntList& list) const {
    return list.is_none ? Argument() : convert(list.values);
  }
  Argument convert(const std::vector<double>& reals) const {
    return reals.empty() ? Argument() : convert<double>(reals);
  }
  // A module without a bias holds an undefined tensor in its place.
  Argument convert(const std::optional<Tensor>& tensor) const {
    return tensor && tensor->defined() ? convert(*tensor) : Argument();
  }

  template <class T>
  Argument convert(const std::optional<T>& given) const {
    return given ? convert(*given) : Argument();
  }

  template <class T>
  Argument convert(const std::vector<T>& items) const {
    Argument::List list;
    list.reserve(items.size());
    for (const T& item : items) list.push_back(convert(item));
    return {std::move(list)};
  }

  Trace& trace_;
};

// One integer fills all the places of an `int[2]`.
Argument repeated(Argument argument, const ops::Parameter& parameter) {
  auto* list = std::get_if<Argument::List>(&argument.value);
  if (list == nullptr || list->size() != 1) return argument;
  const char places = parameter.type[parameter.type.find('[') + 1];
  if (places > '1' && places <= '9') list->resize(places - '0', Argument(list->front()));
  return argument;
}

}  // namespace

Tensors call_for_list(const char* target, std::initializer_list<Given> arguments) {
  const ops::Operator* op = ops::find_operator(target);
  if (op == nullptr) bug("there is no operator ", target);
  return perform(op->schema.name, [&](Trace& trace) {
    try {
      ops::Arguments boxed;
      const Given* next = arguments.begin();
      for (const ops::Parameter& parameter : op->schema.parameters) {
        boxed.push_back(parameter.is_hint() ? Argument()
                                            : repeated(Boxer(trace).box(*next++), parameter));
      }
      for (const auto& [position, value] :
           ops::take_hidden_writes(trace.graph(), op->schema, boxed)) {
        const std::span before = std::span(op->schema.parameters).first(position);
        const size_t hints = std::ranges::count_if(before, &ops::Parameter::is_hint);
        const Given& target = arguments.begin()[position - hints];
        const auto* optional = std::get_if<const std::optional<Tensor>*>(&target);
        trace.assign(optional != nullptr ? (*optional)->value() : *std::get<const Tensor*>(target),
                     value);
      }
      ops::Call bound(trace.graph(), op->schema, std::move(boxed));
      return op->invoke(op->function, bound);
    } catch (const Error& error) {
      throw Error(error.kind(), concat(error.what(), "\n  in ", op->schema.name));
    }
  });
}

Tensor call(const char* target, std::initializer_list<Given> arguments) {
  return call_for_list(target, arguments).at(0);
}

}  // namespace tensmith::api
