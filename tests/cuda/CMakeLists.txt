add_subdirectory(machine)
add_subdirectory(driver)
