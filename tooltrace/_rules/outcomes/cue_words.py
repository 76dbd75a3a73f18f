"""The cues of the text rules. `tests/support/cue_words.py` writes this file."""

WORDS = """
aborted absolute acceptable access accessible again allowed already appears applied argument
arguments assignment authenticated authentication authorized available awk bad bash because blank
blocked broken bucket can canceled cancelled cannot certificate changes chmod chown code column
columns command compilation concatenate configure configured conflict connect connected connection
constructor container converting could couldn cp created credentials curl database deadline deadlock
declined decode default defined deleted denied device dial died dimension directory disconnected
division docker doesn domain duplicate eacces eaddrinuse ebusy econnrefused econnreset edit eexist
ehostunreach einval eisdir element eloop emfile empty enametoolong encode encountered ended
enetunreach enoent enospc enotdir enotempty enotfound enough environment eperm epipe erofs errno
error etimedout exceeded exception execution exist exit exitcode exitstatus expected expired
expression failed failure fatal file forbidden found function gateway gawk getaddrinfo git given
gone grep gunzip gzip healthy help http httpconnectionpool httpsconnectionpool illegal image
implemented incoming index initialised initialized input install installed insufficient interrupted
invalid item iterable jwt key killed known label large limit line listen ln locked long ls make
malformed manually many match matched mawk maximum method mismatch missing mkdir module modulo
multiple must mv named net node npm npx number object old oldstr oldstring oldtext operand operation
ora packages panic panicked parameter patch path payload permission permissions position process
provide provided psql quota range rate read received recognized recursion refused rejected relation
replace replaced replacement request required requires resource return returncode rg rm rmdir robots
route rsync scp secondary sed segmentation serializable server session set shell should sibling
socket something source spawn spawnsync specified specify ssh status stop stopped str stream string
subroutine such sudo supplied support supported syntax tar target task terminated there timed
timeout tool traceback try unable unauthenticated unauthorized unavailable unbound undefined
understood unexpected unhashable unknown unmatched unprocessable unreachable unrecognized
unsupported unzip updated valid validation value values verification wc wget winerror with within
write wrong xargs xz zip zsh
"""

PARTS = """
error exception notfound timeout 不存在 不支持的参数 不支持的命令
不支持的操作 不支持的文件类型 不支持的格式 不支持的路径 出错 命令已超时 命令被拒绝 命令超时
响应已超时 响应超时 失败 安全拒绝 安全拦截 异常 执行已超时 执行超时 找不到指定文件
找不到指定用户 找不到指定的文件 找不到指定的用户 找不到指定的目录 找不到指定的订单
找不到指定的路径 找不到指定目录 找不到指定订单 找不到指定路径 找不到文件 找不到用户 找不到目录
找不到订单 找不到该文件 找不到该用户 找不到该目录 找不到该订单 找不到该路径 找不到路径
操作已超时 操作被拒绝 操作超时 无效的参数 无效的命令 无效的操作 无效的文件类型 无效的格式
无效的路径 无法写入 无法创建 无法处理 无法完成 无法打开 无法执行 无法找到 无法获取 无法解析
无法访问 无法读取 无法连接 未找到 未知工具 未知的工具 权限不足 查询已超时 查询超时
用户已拒绝 用户拒绝 策略拒绝 策略拦截 缺少必填参数 缺少必填的参数 缺少必要参数 缺少必要的参数
缺少必需参数 缺少必需的参数 被安全策略阻止 被用户拦截 被用户阻止 被策略阻止 访问被拒绝
请求已超时 请求被拒绝 请求超时 调用已超时 调用超时 返回码 连接已超时 连接超时 退出态码
退出状态码 退出状码 退出码 错误
"""
