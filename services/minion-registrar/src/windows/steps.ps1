# What the registrar does on a Windows machine. It keeps to Windows PowerShell 5.1, and every step may run again.
param($order)

function Say($text) { [Console]::Out.WriteLine($text) }

# Where Salt itself looks. An upgraded installation can still be in C:\salt.
function Get-SaltPath($path) {
    $salt = Get-ItemProperty 'HKLM:\SOFTWARE\Salt Project\Salt' -ErrorAction SilentlyContinue
    $root = if ($salt.root_dir) { $salt.root_dir } else { Join-Path $env:ProgramData 'Salt Project\Salt' }
    Join-Path ([Environment]::ExpandEnvironmentVariables($root)) $path
}

function Stop-Minion {
    if (Get-Service salt-minion -ErrorAction SilentlyContinue) { Stop-Service salt-minion }
}

function Show-Log {
    Get-Content -LiteralPath (Get-SaltPath 'var\log\salt\minion') -Tail 50 -ErrorAction SilentlyContinue |
        ForEach-Object { Say $_ }
}

function Install-Minion {
    $temp = [IO.Path]::GetTempPath()
    $installer = Join-Path $temp $order.name
    try {
        if ((Get-FileHash -LiteralPath $installer -Algorithm SHA256).Hash -ne $order.sha256) {
            throw 'the installer was damaged on its way'
        }
        Stop-Minion
        $process = Start-Process -FilePath $installer -ArgumentList $order.arguments -Wait -PassThru
        if ($process.ExitCode -ne 0) { exit $process.ExitCode }
    } finally {
        # Also the uploads of attempts that were cut short.
        Get-ChildItem -LiteralPath $temp -Filter 'natron-*.exe' |
            Where-Object { $_.Name -match '^natron-[0-9a-f]{32}\.exe$' } |
            Remove-Item -ErrorAction SilentlyContinue
    }
}

# Drop-ins win over the main file, so their identity settings become comments. The rest stays in force.
function Disable-Identity($path) {
    $keys = '^["'']?(id|append_domain|master|master_port|master_type|master_finger|pki_dir)["'']? *:'
    $lines = [IO.File]::ReadAllLines($path)
    if (-not ($lines -cmatch $keys)) { return }
    Say "commenting out the identity settings in $path"
    Copy-Item -LiteralPath $path "$path.before-natron" -Force
    $stale = $false
    $lines = foreach ($line in $lines) {
        if ($line -match '^[^ #-]') { $stale = $line -cmatch $keys }
        if ($stale) { "# $line" } else { $line }
    }
    [IO.File]::WriteAllLines($path, [string[]]$lines)
}

function Clear-Identity {
    foreach ($name in 'minion.pem', 'minion.pub', 'minion_master.pub') {
        $key = Get-SaltPath "conf\pki\minion\$name"
        if (Test-Path -LiteralPath $key) { Remove-Item -LiteralPath $key -Force }
    }
    Get-ChildItem -LiteralPath (Get-SaltPath 'conf\minion.d') -Filter '*.conf' -ErrorAction SilentlyContinue |
        ForEach-Object { Disable-Identity $_.FullName }
}

# Prints the public key, once the minion has made it.
function Start-Minion {
    Stop-Minion
    Clear-Identity
    foreach ($file in $order.files) {
        $path = Get-SaltPath "conf\$($file.path)"
        $null = [IO.Directory]::CreateDirectory((Split-Path $path))
        if ($file.path -in 'minion', 'grains' -and (Test-Path -LiteralPath $path)) {
            Move-Item -LiteralPath $path "$path.before-natron" -Force
        }
        [IO.File]::WriteAllText($path, $file.text)
    }
    Start-Service salt-minion
    $clock = [Diagnostics.Stopwatch]::StartNew()
    while ($clock.Elapsed.TotalSeconds -lt $order.seconds) {
        $key = Get-Content -LiteralPath (Get-SaltPath 'conf\pki\minion\minion.pub') -Raw -ErrorAction SilentlyContinue
        if ($key -match '-----END') { return Say $key }
        Start-Sleep -Milliseconds 500
    }
    Show-Log
    throw "the minion made no key in $($order.seconds) s (natron.minion_timeout): can it look up its master?"
}

# A step outlives a registrar that dies, and must end before its successor's next step begins.
$turn = New-Object Threading.Mutex $false, 'Global\natron-enrolment'
try { $null = $turn.WaitOne() } catch [Threading.AbandonedMutexException] { }
try {
    switch ($order.step) {
        'install' { Install-Minion }
        'start' { Start-Minion }
        'log' { Show-Log }
        'release' { [IO.File]::Delete((Get-SaltPath "conf\minion.d\$($order.file)")) }
        default { throw "there is no step $($order.step)" }
    }
} finally {
    $turn.ReleaseMutex()
}
