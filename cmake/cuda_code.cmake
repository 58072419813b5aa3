# lowbit_cuda_code_flags(RESULT ARCHITECTURE...): nvcc's flags for some rising compute capabilities.
#
# Machine code serves only the later chips of its own major version. Any other chip compiles the
# newest PTX that is not newer than itself. So an architecture's PTX is kept unless the next one's
# machine code takes over where its own ends. That PTX is made anyway, on the way to machine code.
function(lowbit_cuda_code_flags result)
  set(flags "")
  set(later ${ARGN})
  foreach(architecture IN LISTS ARGN)
    list(POP_FRONT later)
    string(REGEX MATCH "^[0-9]+" number ${architecture})
    string(REGEX MATCH "^[0-9]+" next "${later}")
    math(EXPR first_unserved "(${number} / 10 + 1) * 10")
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
    if(NOT next OR next GREATER first_unserved)
      list(APPEND flags -gencode=arch=compute_${architecture},code=compute_${architecture})
    endif()
  endforeach()
  set(${result} ${flags} PARENT_SCOPE)
endfunction()
