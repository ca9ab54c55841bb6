// The CPython extension that takes a call straight to sg_call if its arguments need no conversion.
// Everything else is left to Python, which also works without it. shortcut.py is its other half.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
// clang-format off
#include <Python.h>
#include <numpy/arrayobject.h>
#include <pthread.h>
#include <structmember.h>
// clang-format on

#include "symgraph.h"

namespace {

// The entry points of one device's runtime, which is loaded after this file is linked.
struct Runtime {
  int ordinal;
  decltype(&sg_call_unlocking) call;
  decltype(&sg_check_call) check_call;
  decltype(&sg_release) release;
};

// Owns the memory of a result.
struct Memory {
  PyObject head;
  Runtime runtime;
  void* data;
  Py_ssize_t host_bytes;
};

// The slots of a DeviceArray.
enum Field { DEVICE, SHAPE, DTYPE, ADDRESS, OWNER, CALL, FIELDS };
constexpr const char* field_names[] = {"device", "shape", "dtype", "_address", "_owner", "_call"};

// A callable for one sg_function. `given` keeps the other objects alive.
struct Shortcut {
  PyObject head;
  PyObject* given;
  Runtime runtime;
  sg_function* function;
  PyObject *argument_dtypes, *result_dtypes;
  PyObject* may_be_on_gpu;  // For each argument, True or False.
  PyObject* gpu;            // The Device, or None for the CPU.
  PyTypeObject* device_array;
  PyObject* otherwise;  // Takes the calls that this cannot.
  PyObject* fail;       // Raises the error, given the arguments of a call that failed.
  int is_single;        // It returns its one result, not a list.
  PyObject* permit;     // For the shared variables, as in state.py; None if it needs none.
  unsigned forks;
  Py_ssize_t offsets[FIELDS];

  bool is_gpu() const { return gpu != Py_None; }
  PyObject*& field(PyObject* array, Field which) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(array) + offsets[which]);
  }
};

PyTypeObject* memory_type;
PyObject *acquire_name, *release_name;
unsigned forks = 0;  // Between the process that loaded this file and the present one.

// Arguments. Each function returns whether the value is ready, and raises nothing.

bool is_same_dtype(PyObject* dtype, PyObject* wanted) {
  return dtype == wanted || (PyArray_DescrCheck(dtype) &&
                             PyArray_EquivTypes((PyArray_Descr*)dtype, (PyArray_Descr*)wanted));
}

bool take_from_host(PyArrayObject* array, PyObject* dtype, sg_array& argument) {
  if (!is_same_dtype((PyObject*)PyArray_DESCR(array), dtype) || !PyArray_ISCARRAY_RO(array) ||
      PyArray_NDIM(array) > SG_MAX_RANK)
    return false;
  argument.data = PyArray_DATA(array), argument.on_device = false;
  argument.rank = PyArray_NDIM(array);
  for (int axis = 0; axis < argument.rank; axis++) argument.shape[axis] = PyArray_DIM(array, axis);
  return true;
}

// A scalar has no shape, so that is where its value is put.
template <class T> bool take_scalar(T value, sg_array& argument) {
  argument.data = memcpy(argument.shape, &value, sizeof value);
  argument.on_device = false, argument.rank = 0;
  return true;
}

// Only the common cases: a rate, an index or a size.
bool take_number(PyObject* number, PyObject* dtype, sg_array& argument) {
  const int type = ((PyArray_Descr*)dtype)->type_num;
  if (PyFloat_CheckExact(number)) {
    const double value = PyFloat_AS_DOUBLE(number);
    if (type == NPY_FLOAT64) return take_scalar(value, argument);
    return type == NPY_FLOAT32 && take_scalar(float(value), argument);
  }
  if (!PyLong_CheckExact(number)) return false;
  int overflows;
  const int64_t value = PyLong_AsLongAndOverflow(number, &overflows);
  if (overflows) return false;
  if (type == NPY_INT64) return take_scalar(value, argument);
  return type == NPY_INT32 && value == int32_t(value) && take_scalar(int32_t(value), argument);
}

bool take_from_gpu(const Shortcut& self, PyObject* array, PyObject* dtype, sg_array& argument) {
  for (int which = 0; which < FIELDS; which++)
    if (!self.field(array, Field(which))) return false;
  PyObject* shape = self.field(array, SHAPE);
  if (self.field(array, DEVICE) != self.gpu || !is_same_dtype(self.field(array, DTYPE), dtype) ||
      !PyTuple_Check(shape) || PyTuple_GET_SIZE(shape) > SG_MAX_RANK)
    return false;
  argument.data = PyLong_AsVoidPtr(self.field(array, ADDRESS)), argument.on_device = true;
  argument.rank = PyTuple_GET_SIZE(shape);
  for (int axis = 0; axis < argument.rank; axis++)
    argument.shape[axis] = PyLong_AsLong(PyTuple_GET_ITEM(shape, axis));
  const uint64_t call = PyLong_AsLong(self.field(array, CALL));
  if (PyErr_Occurred()) return PyErr_Clear(), false;
  return !self.runtime.check_call(self.runtime.ordinal, call);
}

bool take(const Shortcut& self, PyObject* value, Py_ssize_t position, sg_array& argument) {
  PyObject* dtype = PyTuple_GET_ITEM(self.argument_dtypes, position);
  if (PyArray_CheckExact(value)) return take_from_host((PyArrayObject*)value, dtype, argument);
  if (!Py_IS_TYPE(value, self.device_array)) return take_number(value, dtype, argument);
  return PyTuple_GET_ITEM(self.may_be_on_gpu, position) == Py_True &&
         take_from_gpu(self, value, dtype, argument);
}

bool take_all(const Shortcut& self, PyObject* values, sg_array* arguments) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++)
    if (!take(self, PyTuple_GET_ITEM(values, i), i, arguments[i])) return false;
  return true;
}

// Results. Each function returns a new reference, or null with an exception set.

PyObject* host_array(const sg_array& result, PyObject* dtype, Memory* memory) {
  PyObject* array =
      PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr*)Py_NewRef(dtype), result.rank,
                           result.shape, nullptr, result.data, NPY_ARRAY_CARRAY, nullptr);
  if (!array) return nullptr;
  memory->host_bytes = PyArray_NBYTES((PyArrayObject*)array);
  if (PyArray_SetBaseObject((PyArrayObject*)array, Py_NewRef(memory))) Py_CLEAR(array);
  return array;
}

PyObject* shape_of(const sg_array& result) {
  PyObject* shape = PyTuple_New(result.rank);
  for (int axis = 0; shape && axis < result.rank; axis++)
    if (PyObject* size = PyLong_FromLong(result.shape[axis])) PyTuple_SET_ITEM(shape, axis, size);
    else Py_CLEAR(shape);
  return shape;
}

PyObject* gpu_array(const Shortcut& self, const sg_array& result, PyObject* dtype, Memory* memory,
                    uint64_t call) {
  PyObject* array = self.device_array->tp_alloc(self.device_array, 0);
  if (!array) return nullptr;
  self.field(array, DEVICE) = Py_NewRef(self.gpu);
  self.field(array, DTYPE) = Py_NewRef(dtype);
  self.field(array, OWNER) = Py_NewRef(memory);
  if (!(self.field(array, SHAPE) = shape_of(result)) ||
      !(self.field(array, ADDRESS) = PyLong_FromVoidPtr(result.data)) ||
      !(self.field(array, CALL) = PyLong_FromLong(call)))
    Py_CLEAR(array);
  return array;
}

// Takes over the result's memory, also if it fails.
PyObject* wrap(const Shortcut& self, const sg_array* results, Py_ssize_t i, uint64_t call) {
  Memory* memory = PyObject_New(Memory, memory_type);
  if (!memory) return self.runtime.release(self.runtime.ordinal, results[i].data), nullptr;
  memory->runtime = self.runtime, memory->data = results[i].data, memory->host_bytes = 0;
  PyObject* dtype = PyTuple_GET_ITEM(self.result_dtypes, i);
  PyObject* array = self.is_gpu() ? gpu_array(self, results[i], dtype, memory, call)
                                  : host_array(results[i], dtype, memory);
  Py_DECREF(memory);
  return array;
}

PyObject* wrap_all(const Shortcut& self, const sg_array* results, uint64_t call) {
  if (self.is_single) return wrap(self, results, 0, call);
  const Py_ssize_t count = PyTuple_GET_SIZE(self.result_dtypes);
  PyObject* list = PyList_New(count);
  for (Py_ssize_t i = 0; i < count; i++)
    if (!list) self.runtime.release(self.runtime.ordinal, results[i].data);
    else if (PyObject* array = wrap(self, results, i, call)) PyList_SET_ITEM(list, i, array);
    else Py_CLEAR(list);
  return list;
}

// The call.

// Takes the permit's lock, unless that is revoked or in use. Returns it, or else null.
PyObject* acquire(PyObject* permit) {
  if (!PyList_GET_SIZE(permit)) return nullptr;
  PyObject* lock = PyList_GET_ITEM(permit, 0);
  PyObject* answer = PyObject_CallMethodOneArg(lock, acquire_name, Py_False);
  if (answer) Py_DECREF(answer);
  else PyErr_Clear();
  return answer == Py_True ? Py_NewRef(lock) : nullptr;
}

void release(PyObject* lock) {
  Py_XDECREF(PyObject_CallMethodNoArgs(lock, release_name));
  Py_DECREF(lock);
}

PyObject* run(const Shortcut& self, PyObject* values, sg_array* arguments, sg_array* results) {
  PyObject* lock = nullptr;
  if (!take_all(self, values, arguments) ||
      (self.permit != Py_None && !(lock = acquire(self.permit))))
    return PyObject_Call(self.otherwise, values, nullptr);
  uint64_t call = 0;
  // Beside a busy thread, getting the GIL back takes milliseconds, so a brief call keeps it.
  PyThreadState* thread = nullptr;
  const auto unlock = [](void* saved) { *(PyThreadState**)saved = PyEval_SaveThread(); };
  const int status = self.runtime.call(self.function, arguments, results, &call, unlock, &thread);
  if (thread) PyEval_RestoreThread(thread);
  if (lock) release(lock);
  return status ? PyObject_CallOneArg(self.fail, values) : wrap_all(self, results, call);
}

PyObject* call_shortcut(Shortcut* self, PyObject* values, PyObject* named) {
  const Py_ssize_t count = PyTuple_GET_SIZE(values);
  if ((named && PyDict_GET_SIZE(named)) || count != PyTuple_GET_SIZE(self->argument_dtypes) ||
      (self->is_gpu() && self->forks != forks))
    return PyObject_Call(self->otherwise, values, named);
  // Each call has its own, since other threads run meanwhile.
  sg_array few[16];
  const size_t needed = count + PyTuple_GET_SIZE(self->result_dtypes);
  sg_array* arrays = needed <= sizeof few / sizeof *few ? few : PyMem_New(sg_array, needed);
  if (!arrays) return PyErr_NoMemory();
  PyObject* result = run(*self, values, arrays, arrays + count);
  if (arrays != few) PyMem_Free(arrays);
  return result;
}

// The two types.

int read_address(PyObject* number, void** address) {
  return (*address = PyLong_AsVoidPtr(number)) || !PyErr_Occurred();
}

bool find_fields(Shortcut& self) {
  for (int which = 0; which < FIELDS; which++) {
    const PyMemberDef* member = self.device_array->tp_members;
    while (member && member->name && strcmp(member->name, field_names[which])) member++;
    if (!member || !member->name)
      return PyErr_Format(PyExc_TypeError, "DeviceArray lacks the slot %s", field_names[which]);
    self.offsets[which] = member->offset;
  }
  return true;
}

PyObject* new_shortcut(PyTypeObject* type, PyObject* given, PyObject*) {
  Shortcut* self = (Shortcut*)type->tp_alloc(type, 0);
  if (!self) return nullptr;
  self->given = Py_NewRef(given), self->forks = forks;
  Runtime& runtime = self->runtime;
  if (!PyArg_ParseTuple(given, "(iO&O&O&)O&O!O!O!OO!OOpO", &runtime.ordinal, read_address,
                        &runtime.call, read_address, &runtime.check_call, read_address,
                        &runtime.release, read_address, &self->function, &PyTuple_Type,
                        &self->argument_dtypes, &PyTuple_Type, &self->result_dtypes, &PyTuple_Type,
                        &self->may_be_on_gpu, &self->gpu, &PyType_Type, &self->device_array,
                        &self->otherwise, &self->fail, &self->is_single, &self->permit) ||
      !find_fields(*self))
    Py_CLEAR(self);
  return (PyObject*)self;
}

int visit_shortcut(Shortcut* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self->given);
  return 0;
}

void free_object(void* object) {
  PyTypeObject* type = Py_TYPE(object);
  type->tp_free(object);
  Py_DECREF(type);
}

void free_shortcut(Shortcut* self) {
  PyObject_GC_UnTrack(self);
  Py_DECREF(self->given);
  free_object(self);
}

void free_memory(Memory* self) {
  self->runtime.release(self->runtime.ordinal, self->data);
  free_object(self);
}

// NumPy asks for this before it makes a read-only array writable again.
int view_memory(Memory* self, Py_buffer* view, int flags) {
  return PyBuffer_FillInfo(view, &self->head, self->data, self->host_bytes, false, flags);
}

PyType_Slot memory_slots[] = {
    {Py_tp_dealloc, (void*)free_memory}, {Py_bf_getbuffer, (void*)view_memory}, {}};
PyType_Spec memory_spec = {"symgraph.runtime._shortcut.Memory", sizeof(Memory), 0,
                           Py_TPFLAGS_DISALLOW_INSTANTIATION, memory_slots};

PyType_Slot shortcut_slots[] = {{Py_tp_new, (void*)new_shortcut},
                                {Py_tp_call, (void*)call_shortcut},
                                {Py_tp_traverse, (void*)visit_shortcut},
                                {Py_tp_dealloc, (void*)free_shortcut},
                                {}};
PyType_Spec shortcut_spec = {"symgraph.runtime._shortcut.Shortcut", sizeof(Shortcut), 0,
                             Py_TPFLAGS_HAVE_GC, shortcut_slots};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_shortcut", nullptr, -1};

}  // namespace

PyMODINIT_FUNC PyInit__shortcut() {
  if (_import_array() || !(memory_type = (PyTypeObject*)PyType_FromSpec(&memory_spec)) ||
      !(acquire_name = PyUnicode_InternFromString("acquire")) ||
      !(release_name = PyUnicode_InternFromString("release")))
    return nullptr;
  pthread_atfork(nullptr, nullptr, [] { forks++; });
  PyObject* module = PyModule_Create(&definition);
  if (module && (PyModule_AddObject(module, "Shortcut", PyType_FromSpec(&shortcut_spec)) ||
                 PyModule_AddIntConstant(module, "CHECKSUM", SG_CHECKSUM)))
    Py_CLEAR(module);
  return module;
}
