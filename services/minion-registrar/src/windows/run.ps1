# The first line of input is a script, and the others make up its argument.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
try {
    $first, $others = @($input)
    $json = New-Object IO.MemoryStream
    foreach ($line in $others) {
        $bytes = [Convert]::FromBase64String($line)
        $json.Write($bytes, 0, $bytes.Length)
    }
    $script = [ScriptBlock]::Create([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($first)))
    & $script (ConvertFrom-Json ([Text.Encoding]::UTF8.GetString($json.ToArray())))
} catch {
    [Console]::Out.WriteLine($_.Exception.Message)
    exit 1
}
exit 0
