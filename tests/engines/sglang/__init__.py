"""The plug-in for SGLang, in the real engine on the CPU."""

import sys
import types

# SGLang needs torchvision, which transformers then imports too. This part of it needs an extension built for CUDA.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("torchvision._meta_registrations")
