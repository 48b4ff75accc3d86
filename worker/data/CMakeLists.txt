add_library(oarlock_data INTERFACE)
