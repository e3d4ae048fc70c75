/* Everything that a test of the device needs. Start reading at case.h and pair.h. */
#pragma once

#include "support/builders.h"
#include "support/case.h"
#include "support/explanation.h"
#include "support/holdings.h"
#include "support/hosts.h"
#include "support/pair.h"
#include "support/pattern.h"
#include "support/traffic.h"
#include "support/transfer.h"
#include "support/work.h"
