add_library(attnjit_cache STATIC disk_cache.cpp entry.cpp files.cpp key.cpp upkeep.cpp)
target_link_libraries(attnjit_cache PUBLIC attnjit_options attnjit_json PRIVATE attnjit_xxhash)
