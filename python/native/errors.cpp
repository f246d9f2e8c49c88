#include "python/native/errors.h"

#include "runtime/support/user_error.h"
#include "tools/cli/console.h"

namespace tile::python {
namespace {

nb::object error_class(const char* name) {
  return nb::module_::import_("tilec._errors").attr(name);
}

nb::object class_for(Rejected::Cause cause) {
  if (cause == Rejected::Cause::MissingArgument) return nb::borrow(PyExc_TypeError);
  return error_class(cause == Rejected::Cause::Program ? "CompileError" : "LaunchError");
}

void set_error(nb::handle type, const std::string& text) {
  PyErr_SetObject(type.ptr(), to_str(text).ptr());
}

}  // namespace

nb::str to_str(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Rejected& error) {
      set_error(class_for(error.cause), error.what());
    } catch (const UsageError& error) {
      set_error(error_class("LaunchError"), error.what());
    } catch (const UserError& error) {
      set_error(error_class("LaunchError"), error.what());
    } catch (const std::logic_error& error) {
      set_error(PyExc_SystemError, std::string("a bug in Tile; please report it: ") + error.what());
    }
  });
}

void warn(const std::string& text) {
  constexpr int kTheUsersCall = 2;
  nb::module_::import_("warnings")
      .attr("warn")(to_str(text), error_class("CompileWarning"), kTheUsersCall);
}

}  // namespace tile::python
