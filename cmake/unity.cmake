# Every preset, and the wheel, joins a target's files into few translation units, because most
# of the time goes to the headers that they share. So those files cannot reuse a private name. These
# stay apart.

# Highway has each of these include itself.
foreach(target oarlock_core oarlock_store oarlock_kernels)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    file(STRINGS ${folder}/${source} highway REGEX "hwy/foreach_target.h")
    if(highway)
      set_source_files_properties(${folder}/${source} TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
endforeach()

# The files of the first two are alike on purpose, and the third is not ours.
foreach(target oarlock_cuda oarlock_fuzz_targets nanobind-static)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  endif()
endforeach()
