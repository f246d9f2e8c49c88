#include "python/native/arrays.h"

#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "python/native/jit_kernel.h"
#include "runtime/api/dlpack_types.h"
#include "runtime/support/user_error.h"

namespace tile::python {
namespace {

nb::object arrays_module() { return nb::module_::import_("tilec._arrays"); }

[[noreturn]] void refuse_type(nb::handle array) {
  throw UserError(fmt::format("Tile has no element type for {}",
                              nb::str(nb::object(array.attr("dtype"))).c_str()));
}

size_t checked_rank(size_t rank) {
  if (rank <= check::kMaxTensorRank) return rank;
  throw UserError(
      fmt::format("it has {} axes, and a tensor has at most {}", rank, check::kMaxTensorRank));
}

nb::object tuple_of(std::span<const int64_t> numbers) {
  nb::object tuple = nb::steal(PyTuple_New(numbers.size()));
  for (size_t i = 0; i < numbers.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(numbers[i]));
  return tuple;
}

const DLPackExchangeAPI* exchange_in(nb::handle capsule) {
  auto* header = static_cast<const DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!header) throw nb::python_error();
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  if (!header) throw UserError("this array library is too new for this release of Tile");
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

}  // namespace

std::string about(const std::string& parameter, std::string_view problem) {
  return fmt::format("parameter `{}`: {}", parameter, problem);
}

Library::Library(nb::handle source)
    : name(nb::cast<std::string>(source.attr("NAME"))),
      detour(nb::getattr(source, "detour", nb::none())),
      source_(nb::borrow(source)),
      describe_(nb::getattr(source, "describe", nb::none())),
      empty_(nb::getattr(source, "empty", nb::none())),
      stream_(nb::getattr(source, "stream", nb::none())),
      note_writes_(nb::getattr(source, "note_writes", nb::none())),
      wants_determinism_(nb::getattr(source, "wants_determinism", nb::none())),
      empty_on_cpu_(nb::getattr(source, "empty_on_cpu", nb::none())),
      empty_on_gpu_(nb::getattr(source, "empty_on_gpu", nb::none())),
      current_gpu_(nb::getattr(source, "current_gpu", nb::none())) {
  for (const auto [element, dtype] : nb::cast<nb::dict>(nb::getattr(source, "DTYPES", nb::dict())))
    dtypes_[scalar_type_named(nb::cast<std::string>(element)).value()] = nb::borrow(dtype);
  if (nb::hasattr(source, "exchange")) exchange_ = exchange_in(source.attr("exchange"));
}

const Library& Library::adopt(nb::handle source) {
  static auto& libraries = *new std::map<PyObject*, Library>;
  return libraries.emplace(source.ptr(), Library(source)).first->second;
}

const Library& Library::numpy() { return adopt(arrays_module().attr("library_in")("_numpy")); }

const Library& Library::of(nb::handle array, const std::string& name) {
  static auto& by_type = *new std::map<PyObject*, const Library*>;
  const nb::handle type = array.type();
  if (const auto found = by_type.find(type.ptr()); found != by_type.end()) return *found->second;
  const Library& library = adopt(arrays_module().attr("library_of")(array, name));
  by_type[type.inc_ref().ptr()] = &library;
  return library;
}

Array Library::read_in_python(nb::handle array) const {
  const nb::object facts = describe_(array);
  if (facts[0].is_none()) refuse_type(array);
  const nb::object shape = facts[2];
  const nb::object strides = facts[3];
  Array result{.type = scalar_type_named(nb::cast<std::string>(facts[0])).value(),
               .address = nb::cast<uint64_t>(facts[1]),
               .rank = checked_rank(nb::len(shape)),
               .gpu = nb::cast<int>(facts[4]),
               .writable = nb::cast<bool>(facts[5])};
  for (size_t axis = 0; axis < result.rank; ++axis) {
    result.shape[axis] = nb::cast<int64_t>(shape[axis]);
    result.strides[axis] = nb::cast<int64_t>(strides[axis]);
  }
  return result;
}

Array Library::read_through_dlpack(nb::handle array) const {
  DLTensor tensor{.device = {kDLCPU, 0}};
  if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) {
    const std::string reason = nb::str(nb::python_error().value()).c_str();
    throw UserError("it is no plain strided tensor: " + reason.substr(0, reason.find('\n')));
  }
  const std::optional<ScalarType> type = api::element_type(tensor.dtype);
  if (!type) refuse_type(array);
  const bool on_gpu = tensor.device.device_type == kDLCUDA;
  if (!on_gpu && tensor.device.device_type != kDLCPU)
    throw UserError("it is neither on the CPU nor on an NVIDIA GPU");
  Array result{.type = *type,
               .address = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset,
               .rank = checked_rank(tensor.ndim),
               .gpu = on_gpu ? tensor.device.device_id : kCpu};
  for (size_t axis = 0; axis < result.rank; ++axis) {
    result.shape[axis] = tensor.shape[axis];
    result.strides[axis] = tensor.strides[axis] * byte_size(*type);
  }
  if (!tensor.data && std::ranges::count(result.argument().shape, 0) == 0)
    throw UserError("it has no memory");
  return result;
}

Array Library::read(nb::handle array, const std::string& parameter) const try {
  return exchange_ ? read_through_dlpack(array) : read_in_python(array);
} catch (const UserError& error) {
  throw UserError(about(parameter, error.what()));
}

nb::object Library::allocate(nb::handle like, int gpu, ScalarType type,
                             std::span<const int64_t> shape) const {
  if (empty_on_cpu_.is_none() || (gpu != kCpu && nb::cast<int>(current_gpu_()) != gpu))
    return empty_(like, nb::str(name_of(type).data(), name_of(type).size()), tuple_of(shape));
  std::array<int64_t, check::kMaxTensorRank> strides{};
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= std::max<int64_t>(shape[axis], 1))
    strides[axis] = stride;
  const nb::object& empty = gpu == kCpu ? empty_on_cpu_ : empty_on_gpu_;
  return empty(tuple_of(shape), tuple_of(std::span(strides).first(shape.size())), dtypes_.at(type));
}

void* Library::stream(int gpu) const {
  if (gpu == kCpu) return nullptr;
  if (!stream_.is_none()) return reinterpret_cast<void*>(nb::cast<uintptr_t>(stream_(gpu)));
  void* stream = nullptr;
  if (exchange_ && exchange_->current_work_stream(kDLCUDA, gpu, &stream) != 0)
    throw nb::python_error();
  return stream;
}

bool Library::wants_determinism() const {
  return !wants_determinism_.is_none() && nb::cast<bool>(wants_determinism_());
}

void Library::alert_not_deterministic(const std::string& culprit) const {
  source_.attr("alert_not_deterministic")(to_str(culprit));
}

void Library::note_writes(nb::handle arrays) const {
  if (!note_writes_.is_none()) note_writes_(arrays);
}

}  // namespace tile::python
