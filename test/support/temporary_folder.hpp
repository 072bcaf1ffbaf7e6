#pragma once

#include "ipath/core/temporary_folder.hpp"
