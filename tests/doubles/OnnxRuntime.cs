// The part of the C# API that workarounds use, as its documentation declares it. It lets them be compiled, not run.
using System;
using System.Collections.Generic;

namespace Microsoft.ML.OnnxRuntime
{
    public enum GraphOptimizationLevel { ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT, ORT_ENABLE_ALL }
    public enum OrtHardwareDeviceType { CPU, GPU, NPU }
    public abstract class OrtHardwareDevice { public OrtHardwareDeviceType Type { get; } }
    public abstract class OrtEpDevice { public string EpName { get; } public OrtHardwareDevice HardwareDevice { get; } }
    public abstract class ProviderOptions : IDisposable { public void UpdateOptions(Dictionary<string, string> options) { } public void Dispose() { } }
    public class OrtCUDAProviderOptions : ProviderOptions { }
    public class OrtTensorRTProviderOptions : ProviderOptions { }
    public class InferenceSession { public InferenceSession(string modelPath, SessionOptions options) { } }

    public abstract class OrtEnv
    {
        public static OrtEnv Instance() => null;
        public abstract void RegisterExecutionProviderLibrary(string registrationName, string libraryPath);
        public abstract IReadOnlyList<OrtEpDevice> GetEpDevices();
    }

    public class SessionOptions
    {
        public bool EnableMemoryPattern { get; set; }
        public GraphOptimizationLevel GraphOptimizationLevel { get; set; }
        public void AddSessionConfigEntry(string key, string value) { }
        public void AddFreeDimensionOverrideByName(string name, long size) { }
        public void RegisterCustomOpLibrary(string path) { }
        public void AppendExecutionProvider(string name, Dictionary<string, string> options = null) { }
        public void AppendExecutionProvider(OrtEnv env, IReadOnlyList<OrtEpDevice> devices, IReadOnlyDictionary<string, string> options) { }
        public void AppendExecutionProvider_DML(int deviceId = 0) { }
        public void AppendExecutionProvider_CUDA(OrtCUDAProviderOptions options) { }
        public void AppendExecutionProvider_Tensorrt(OrtTensorRTProviderOptions options) { }
    }
}
